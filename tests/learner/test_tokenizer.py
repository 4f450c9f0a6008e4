"""Training and the export read a text alike, however a folder lays out its tokenizer."""

import json
import shutil
import subprocess
import sys

import pytest
import transformers
from tokenizers import BertWordPieceTokenizer, Tokenizer

from fedp2p.errors import BadInput
from fedp2p.export.folder import export as write_export
from fedp2p.export.manifest import ModelCard
from fedp2p.learner.encoder import pretrained
from fedp2p.learner.encoder.tokenizer import FolderTokenizer, needs_transformers
from fedp2p.learner.encoder.tokens import TextReader
from fedp2p.tasks.classifier.model import Classifier

WORDS = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "[MASK]",
    "rain",
    "Rain",
    "cafe",
    "café",
    "雨",
    "##雨",
    "<?>",
    "##s",
]
PAD, UNK, CLS, SEP, MASK, RAIN, CAPITAL_RAIN, CAFE, ACCENTED, HAN, MORE_HAN, OTHER_UNK, PLURAL, NEW = range(
    14
)
CASED = {"do_lower_case": False}
ADDED = {"added_tokens.json": {"e-bike": NEW}}
DECODER = {"added_tokens_decoder": {NEW: {"content": "e-bike", "special": False, "normalized": False}}}
# The vocabulary's file, the files beside it, a text, and its ids between CLS and SEP.
LAYOUTS = {
    "vocabulary alone": ("vocab.txt", {}, "Rain Cafés [MASK]", [RAIN, CAFE, PLURAL, MASK]),
    "cased vocabulary": (
        "vocab.txt",
        {"tokenizer_config.json": CASED},
        "Rain café",
        [CAPITAL_RAIN, ACCENTED],
    ),
    "cased tokenizer.json alone": ("cased", {}, "Rain café", [CAPITAL_RAIN, ACCENTED]),
    "config over tokenizer.json": ("uncased", {"tokenizer_config.json": CASED}, "Rain", [CAPITAL_RAIN]),
    "accents": ("vocab.txt", {"tokenizer_config.json": {"strip_accents": False}}, "Café", [ACCENTED]),
    "Chinese": (
        "vocab.txt",
        {"tokenizer_config.json": {"tokenize_chinese_chars": False}},
        "雨雨",
        [HAN, MORE_HAN],
    ),
    "added to a vocabulary": ("vocab.txt", ADDED, "E-bike rain", [NEW, RAIN]),
    "added to tokenizer.json": ("uncased", ADDED, "e-bike rain", [NEW, RAIN]),
    "added in the config": ("vocab.txt", {"tokenizer_config.json": DECODER}, "e-bike E", [NEW, UNK]),
    "renamed": (
        "vocab.txt",
        {"special_tokens_map.json": {"unk_token": {"content": "<?>"}}},
        "x",
        [OTHER_UNK],
    ),
    "split": ("uncased", {"tokenizer_config.json": {"split_special_tokens": True}}, "[MASK]", [UNK] * 3),
    "cut on the left": (
        "uncased",
        {"tokenizer_config.json": {"truncation_side": "left"}},
        "cafe " * 400 + "rain",
        [CAFE] * 5 + [RAIN],
    ),
}


@pytest.fixture
def laid_out(folders, tmp_path_factory):
    def make(vocabulary, files, family="bert"):
        folder = tmp_path_factory.mktemp("layout")
        for name in ("config.json", "model.safetensors"):
            shutil.copy(folders[family] / name, folder)
        if vocabulary == "vocab.txt":
            (folder / "vocab.txt").write_text("\n".join(WORDS) + "\n", encoding="utf-8")
        elif vocabulary == "vocab.json":
            Tokenizer.from_file(str(folders[family] / "tokenizer.json")).model.save(str(folder))
        else:
            ids = {word: place for place, word in enumerate(WORDS)}
            BertWordPieceTokenizer(ids, lowercase=vocabulary == "uncased").save(
                str(folder / "tokenizer.json")
            )
        for name, content in files.items():
            (folder / name).write_text(json.dumps(content))
        return folder

    return make


@pytest.fixture
def export(worker, tmp_path):
    def run(folder):
        learner = worker(folder=folder, max_length=8)
        model, card = Classifier.blank(learner.shape(), ("a", "b")), ModelCard("some/encoder", "clinics")
        write_export(learner.backbone, model, tmp_path, card)
        return tmp_path

    return run


def exported_ids(folder, text):
    return transformers.AutoTokenizer.from_pretrained(folder)(text, truncation=True)["input_ids"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_training_and_the_export_follow_the_folder(layout, laid_out, export):
    vocabulary, files, text, ids = LAYOUTS[layout]
    folder = laid_out(vocabulary, files)
    exported = export(folder)
    reader = TextReader(FolderTokenizer.read(folder), 8)
    assert reader.tokens(text).tolist() == exported_ids(exported, text) == [CLS, *ids, SEP]


@pytest.mark.parametrize("prefix", [False, True])
def test_byte_pairs_in_the_older_layout_are_read_as_transformers_does(prefix, laid_out, export):
    folder = laid_out("vocab.json", {"tokenizer_config.json": {"add_prefix_space": prefix}}, "roberta")
    theirs = transformers.AutoTokenizer.from_pretrained(folder, model_max_length=8)
    exported, reader = export(folder), TextReader(FolderTokenizer.read(folder), 8)
    for text in ["rain", " Snow é", "a <mask>", "", "golf " * 20]:
        expected = theirs(text, truncation=True)["input_ids"]
        assert reader.tokens(text).tolist() == exported_ids(exported, text) == expected


def test_pairs_of_another_kind_are_not_mistaken_for_bytes(laid_out):
    files = {"tokenizer_config.json": {"tokenizer_class": "HerbertTokenizer"}}
    assert needs_transformers(laid_out("vocab.json", files, "roberta"))
    assert not needs_transformers(laid_out("vocab.json", {}, "roberta"))


def test_more_tokens_than_embeddings_are_refused_at_the_start(laid_out):
    added = {f"word{place}": place for place in range(300, 700)}
    with pytest.raises(BadInput, match="tokens for 400 embeddings: save the model again"):
        pretrained.locate(laid_out("vocab.json", {"added_tokens.json": added}, "roberta"))


def test_the_reading_digest_tells_apart_just_the_layouts_that_read_differently(laid_out):
    groups = {}
    for layout, (vocabulary, files, *_) in LAYOUTS.items():
        groups.setdefault(pretrained.reading_digest(laid_out(vocabulary, files)), []).append(layout)
    assert [group for group in groups.values() if len(group) > 1] == [
        ["cased vocabulary", "cased tokenizer.json alone", "config over tokenizer.json"],
        ["added to a vocabulary", "added to tokenizer.json"],
    ]


@pytest.mark.parametrize(
    ("change", "matters"),
    [
        ({"hidden_act": "relu"}, True),
        ({"num_attention_heads": 4}, True),
        ({"layer_norm_eps": 1e-3}, True),
        ({"pad_token_id": 0}, True),
        ({"hidden_dropout_prob": 0.3, "transformers_version": "4.0", "id2label": {"0": "a"}}, False),
    ],
    ids=str,
)
def test_the_reading_digest_covers_the_config_that_computes(change, matters, folders, tmp_path):
    folder = shutil.copytree(folders["roberta"], tmp_path / "model")
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | change))
    assert (pretrained.reading_digest(folder) != pretrained.reading_digest(folders["roberta"])) == matters


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_saving_a_model_again_keeps_its_reading_digest(family, tiny_bert, laid_out, tmp_path):
    folder = tiny_bert if family == "bert" else laid_out("vocab.json", {}, family)
    # transformers 5.0 would not lower-case where the folder is silent
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, do_lower_case=True)
    tokenizer(["used", "before saving"], padding=True, truncation=True, max_length=5)
    tokenizer.save_pretrained(tmp_path)
    transformers.AutoModel.from_pretrained(folder).save_pretrained(tmp_path)
    assert pretrained.reading_digest(tmp_path) == pretrained.reading_digest(folder)


def test_digests_keep_the_values_that_checkpoints_store(tiny_bert):
    assert pretrained.digest(tiny_bert) == "6b94c389c2d12b84abf94ce14c2ef35f"
    assert pretrained.reading_digest(tiny_bert) == "b820e0258ff4b0344d991e74f175c9e8"


def test_the_reading_digest_imports_no_torch(laid_out):
    script = (
        "import sys; from fedp2p.learner.encoder.pretrained import locate, reading_digest; "
        "reading_digest(locate(sys.argv[1])); print({'torch', 'transformers'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, laid_out("vocab.json", {}, "roberta")]
    assert subprocess.check_output(command, text=True).strip() == "set()"
