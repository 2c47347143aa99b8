import subprocess
import sys

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from tests.support import ROOT

FOLDER = ROOT / "src/tensordb/codecs/protos"


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.proto")))
def test_each_descriptor_set_is_that_of_its_proto_file(name, tmp_path):
    fresh = tmp_path / "fresh.desc"
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{FOLDER}", f"-o{fresh}"]
    subprocess.run([*protoc, f"{name}.proto"], check=True)
    committed = FileDescriptorSet.FromString((FOLDER / f"{name}.desc").read_bytes())
    assert committed == FileDescriptorSet.FromString(fresh.read_bytes()), "run: make protos"
