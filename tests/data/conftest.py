import pytest

from fedp2p.data.reading import Reading, read_dataset
from fedp2p.errors import BadInput


@pytest.fixture
def save(tmp_path):
    def save(content, name="rows.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def read(save):
    """The (text, label) pairs of a file with this content."""

    def read(content, name="rows.csv", **flags):
        dataset = read_dataset([save(content, name)], Reading(**flags))
        return list(zip(dataset.texts, dataset.labels, strict=True))

    return read


@pytest.fixture
def refusal(read, tmp_path):
    """The message with which a file is refused, after the file's name."""

    def refusal(content, name="rows.csv", **flags):
        with pytest.raises(BadInput) as caught:
            read(content, name, **flags)
        prefix, _, message = str(caught.value).partition(": ")
        assert prefix == str(tmp_path / name)
        assert "\n" not in message
        return message

    return refusal
