import pytest

from lookonce import s3
from lookonce.errors import UnfinishedError, UsageError
from tests.object_store import bucket as bucket
from tests.object_store import forget_client
from tests.servers import free_port


def test_a_key_is_taken_literally(bucket):
    key = "a b/c?d#e%41@f+é.mp4"
    assert s3.split(bucket.put(key, b"x")) == (bucket.name, key)
    assert bucket.keys() == [key]
    with pytest.raises(UsageError, match="credentials go in the AWS variables"):
        s3.split("s3://me:hunter2@bucket/key")


@pytest.mark.parametrize(
    ("variables", "kind", "cause"),
    [
        ({}, UsageError, "it does not exist"),
        ({"AWS_SECRET_ACCESS_KEY": "hunter2-wrong"}, UsageError, "secret key is wrong"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, UsageError, "needs AWS credentials"),
        ({"AWS_ENDPOINT_URL": "http://127.0.0.1:{}", "AWS_MAX_ATTEMPTS": "1"}, UnfinishedError, "cannot be reached"),
    ],
)
def test_a_failure_is_one_line_with_no_secret(bucket, monkeypatch, variables, kind, cause):
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(free_port()))
    forget_client()
    with pytest.raises(kind, match=cause) as caught, s3.errors("it"):
        bucket.get("absent")
    assert "hunter2" not in str(caught.value)
