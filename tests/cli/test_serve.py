"""An ONNX export of the demo's model, and a real `fedp2p serve` of it."""

import asyncio
import datetime
import ipaddress
import json
import re
import ssl
import subprocess
import sys
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path

import aiohttp
import numpy as np
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import fedp2p
from fedp2p.cli.main import run_command
from fedp2p.data.dataset import SAMPLE_TEST
from fedp2p.data.reading import read_texts
from fedp2p.errors import BadInput, Failure

TEXTS = read_texts(SAMPLE_TEST, None)


@pytest.fixture(scope="module")
def exported(finished_demo, tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnx")
    with redirect_stderr(StringIO()) as said:
        run_command(
            [
                "export",
                str(folder),
                "--format=onnx",
                "--bits=8",
                f"--data={SAMPLE_TEST}",
                f"--state-dir={finished_demo.state_dir}",
            ]
        )
    return folder, said.getvalue()


def certificate(path, passphrase=None):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=tickets")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    hosts = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(hosts, critical=False).sign(key, hashes.SHA256())
    lock = serialization.BestAvailableEncryption(passphrase) if passphrase else serialization.NoEncryption()
    secret = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, lock)
    path.write_bytes(signed.public_bytes(serialization.Encoding.PEM) + secret)
    return path


def test_eight_bits_agree_as_reported_whatever_the_batch(exported, finished_demo):
    folder, said = exported
    small, full = fedp2p.load(folder), fedp2p.load(finished_demo.state_dir)
    scores, expected = (model.scores(TEXTS).probabilities for model in (small, full))
    assert small.version == full.version and f"version {full.version}" in (folder / "README.md").read_text()
    same = (scores.argmax(axis=1) == expected.argmax(axis=1)).mean()
    difference = np.abs(scores - expected).max(axis=1).mean()
    assert same > 0.9 and 0 < difference < 0.03
    assert said.count("In 8 bits") == 1 and f"for {same:.1%} of 90 texts" in said
    assert float(re.search(r"differ by (\S+) on average", said)[1]) == pytest.approx(difference, abs=0.001)
    assert (folder / "model.onnx").stat().st_size < 7e6  # the encoder has 17 MB
    alone = np.concatenate([small.scores([text]).probabilities for text in TEXTS[:10]])
    np.testing.assert_allclose(alone, scores[:10], atol=0.005)


async def test_serve_runs_an_export_without_torch_behind_tls_and_a_token(
    exported, tmp_path, monkeypatch, capsys
):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfs3cret\r\n")
    pem = certificate(tmp_path / "tls.pem")
    flags = [f"--token-file={tmp_path / 'token'}", f"--tls-cert={pem}", "--allow-host=tickets.example"]
    command = [sys.executable, "-m", "fedp2p", "serve", str(exported[0]), "--listen=127.0.0.1:0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(url for line in server.stderr for url in re.findall(r"https://[\d.:]+", line))
            await check_routes(url, pem, fedp2p.load(exported[0]))
            libraries = Path(f"/proc/{server.pid}/maps").read_text()
            assert "onnxruntime" in libraries and "torch" not in libraries

            with pytest.raises(Failure, match="can't trust the certificate"):
                run_command(["predict", TEXTS[0], f"--from={url}"])
            monkeypatch.setenv("SSL_CERT_FILE", str(pem))
            with pytest.raises(BadInput, match="wants its token"):
                run_command(["predict", TEXTS[0], f"--from={url}"])
            monkeypatch.setenv("FEDP2P_TOKEN", "s3cret")
            run_command(["evaluate", f"--data={SAMPLE_TEST}", f"--from={url}", "--json"])
            assert json.loads(capsys.readouterr().out)["accuracy"] > 0.7
        finally:
            server.terminate()
    assert server.returncode == 0


async def check_routes(url, pem, model):
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=pem))
    async with aiohttp.ClientSession(url, connector=connector) as session:

        async def call(route, body=None, host="127.0.0.1", token="s3cret"):
            headers = {"Host": host, "Authorization": f"Bearer {token}"}
            method = "POST" if body else "GET"
            async with session.request(method, route, json=body, headers=headers) as response:
                return response.status, await (response.text() if route == "/metrics" else response.json())

        replies = await asyncio.gather(*(call("/predict", {"texts": [text]}) for text in TEXTS[:32]))
        assert [(one["label"], one["score"], one["model"]) for _, (one,) in replies] == [
            (one.label, pytest.approx(one.score, abs=0.005), one.model) for one in model.predict(TEXTS[:32])
        ]
        assert (await call("/predict", {"texts": ["a"]}, token="guess"))[0] == 401
        assert (await call("/labels", host="tickets.example:443"))[0] == 200
        assert (await call("/labels", host="other.example"))[0] == 403
        _, metrics = await call("/metrics")
        assert f'fedp2p_texts_total{{version="{model.version}"}} 32.0' in metrics
        assert f'fedp2p_compared_texts{{split="validation"}} {model.about.metrics.rows}.0' in metrics

        _, description = await call("/openapi.json", token="")
        schemas = description["components"]["schemas"]
        assert set(re.findall(r"#/components/schemas/(\w+)", json.dumps(description))) == schemas.keys()
        assert schemas["Request"]["properties"].keys() == {"texts", "top_k", "min_score"}
        assert description["security"] and set(replies[0][1][0]) <= schemas["Answer"]["properties"].keys()
        for route in description["paths"].keys() - {"/predict"}:
            assert (await call(route))[0] == 200


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--tls-key=locked.pem"], "needs --tls-cert"),
        (["--tls-cert=absent.pem"], "No such file"),
        (["--tls-cert=blank"], "no matching pair"),
        (["--tls-cert=locked.pem"], "has a passphrase"),
        (["--token-file=blank"], "must hold one token"),
        (["--token-file=absent"], "can't read --token-file"),
        (["--allow-host=https://tickets.example"], "is no host name"),
        (["absent"], "no trained model in absent"),
    ],
)
def test_a_server_that_would_be_other_than_asked_does_not_start(flags, reason, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fedp2p.cli.serve.log_to_stderr", lambda: None)
    (tmp_path / "blank").write_text("\n")
    certificate(tmp_path / "locked.pem", b"words")
    with pytest.raises(BadInput, match=reason):
        run_command(["serve", *flags])
