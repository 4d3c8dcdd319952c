"""Keys, certificates, regions and listings, against a mock of S3 on loopback."""

import datetime
import ipaddress
import json
import ssl
from urllib.parse import parse_qsl

import pytest
from support.loading import wait_until
from support.s3 import KEYS
from support.web import Answer, serving

import gpuload
from gpuload import Clips
from gpuload._io.remote import volume_for

pytestmark = pytest.mark.needs("moto", "obstore")
SECRET = "hunter2hunter2"
ONCE = {"retry_config": {"max_retries": 0}}


def bucket(keys, page=1000, *, tokens=True, starts_after=True):
    """A `fault` that lists these keys, as S3 does or with a part of that left out."""

    def answer(request):
        query = dict(parse_qsl(request.query))
        if "list-type" not in query:
            return 404
        prefix = query.get("prefix", "")
        after = query.get("continuation-token", query.get("start-after", "") * starts_after)
        rests = {"".join(k[len(prefix) :].partition("/")[:2]) for k in keys if k.startswith(prefix)}
        names = sorted(prefix + rest for rest in rests if prefix + rest > after)
        text = f"<IsTruncated>{json.dumps(len(names) > page)}</IsTruncated>"
        if tokens and len(names) > page:
            text += f"<NextContinuationToken>{names[page - 1]}</NextContinuationToken>"
        for name in sorted(names[:page], key=lambda name: "/" in name[len(prefix) :]):
            if "/" in name[len(prefix) :]:
                text += f"<CommonPrefixes><Prefix>{name}</Prefix></CommonPrefixes>"
            else:
                text += f"<Contents><Key>{name}</Key><Size>1</Size>"
                text += "<LastModified>2024-01-01T00:00:00Z</LastModified></Contents>"
        return Answer(200, (), f'<ListBucketResult xmlns="s3">{text}</ListBucketResult>'.encode())

    return answer


def clips_of(web, source="s3://bucket/v", **options):
    return Clips(source, storage_options=KEYS | {"endpoint": web.url} | options)


def exists(options):
    return volume_for([], options).exists("s3://bucket/a.mp4")


def test_an_empty_folder_keeps_its_number_through_pages(web):
    web.fault = bucket(["v/a/", "v/b/", *(f"v/b/{n}.mp4" for n in range(5)), "v/c/1.mp4"], 2)
    clips = clips_of(web)
    assert (clips.classes, len(clips)) == (["a", "b", "c"], 6)


@pytest.mark.parametrize("key", ["v/a//2.mp4", "/v/2.mp4"])
def test_a_key_that_cannot_be_listed_is_named(web, key):
    web.fault = bucket(["v/a/1.mp4", key])
    with pytest.raises(gpuload.LoaderError, match=r'cannot be listed .*("v/a//"|begin with "/")'):
        clips_of(web, "s3://bucket")


@pytest.mark.parametrize("starts_after", [True, False])
@pytest.mark.parametrize("unsigned", [True, False])
def test_a_listing_that_is_cut_short_is_refused(web, starts_after, unsigned):
    keys = [f"v/{name}/{n}.mp4" for name, count in ("a2", "b3") for n in range(int(count))]
    web.fault = bucket(keys[:4], 2, tokens=False, starts_after=starts_after)
    assert len(clips_of(web, skip_signature=unsigned)) == 4
    web.fault = bucket(keys, 2, tokens=False, starts_after=starts_after)
    with pytest.raises(gpuload.LoaderError, match="cuts the listing of s3://bucket/v/b short"):
        clips_of(web, skip_signature=unsigned)


def test_the_check_of_a_listing_is_signed_as_botocore_would(web):
    from botocore.auth import S3SigV4QueryAuth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    web.fault = bucket(["v é+/a b.mp4"])
    clips_of(web, "s3://bucket/v é+")
    (check,) = [request for request in web.asked if "start-after" in request.query]
    query = dict(parse_qsl(check.query))
    assert query["start-after"] == "v é+/a b.mp4"
    signature = query.pop("X-Amz-Signature")
    request = AWSRequest("GET", web.url + check.path, params=query)
    request.context["timestamp"] = query["X-Amz-Date"]
    keys = Credentials(KEYS["access_key_id"], KEYS["secret_access_key"])
    signer = S3SigV4QueryAuth(keys, "s3", KEYS["region"])
    text = signer.string_to_sign(request, signer.canonical_request(request))
    assert signer.signature(text, request) == signature


def test_a_wrong_region_names_the_right_one(web):
    web.fault = lambda request: Answer(301, {"x-amz-bucket-region": "eu-north-1"})
    with pytest.raises(gpuload.LoaderError, match=r'give storage_options=\{"region": "eu-north-1"'):
        clips_of(web)


def test_the_stores_own_reason_is_kept(web):
    body = f"<Code>ExpiredToken</Code><Message>{SECRET} is old</Message><Token>{SECRET}</Token>"
    web.fault = lambda request: Answer(400, (), body.encode())
    with pytest.raises(gpuload.LoaderError, match=r"\(HTTP 400: ExpiredToken: \.\.\. is old\)"):
        clips_of(web, "s3://bucket/a.mp4", session_token=SECRET)


def test_a_credential_providers_own_error_is_kept(web):
    def provider():
        raise PermissionError(f"log in again at https://127.0.0.1/start?code={SECRET}")

    with pytest.raises(gpuload.LoaderError, match=r"PermissionError: log in again at \S*\?\.\.\.$"):
        exists({"endpoint": web.url, "credential_provider": provider})


def test_passing_faults_are_outlasted(web):
    faults, listing = iter([503, 429, "reset", 500, 503, 503]), bucket(["v/a.mp4"])
    web.fault = lambda request: next(faults, None) or listing(request)
    quick = {"backoff": {"init_backoff": datetime.timedelta(milliseconds=1)}}
    assert len(clips_of(web, retry_config=quick)) == 1


def test_a_profiles_keys_are_renewed(web, tmp_path, variables):
    def issue(key):
        soon = datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=5)
        keys = {"AccessKeyId": key, "SecretAccessKey": SECRET, "Expiration": soon.isoformat()}
        (tmp_path / "issued").write_text(json.dumps(keys | {"Version": 1}))
        lines = "[file]", f"aws_access_key_id={key}", f"aws_secret_access_key={SECRET}"
        (tmp_path / "credentials").write_text("\n".join(lines))

    def signer(volume):
        volume.exists("s3://bucket/a.mp4")
        key, _, region, *_ = web.asked[-1].authorization.partition("=")[2].split("/")
        return key, region

    (tmp_path / "config").write_text(
        f"[profile process]\nregion=eu-west-3\ncredential_process=cat {tmp_path}/issued\n"
        "[profile file]\nregion=eu-west-3"
    )
    variables(
        AWS_CONFIG_FILE=tmp_path / "config",
        AWS_SHARED_CREDENTIALS_FILE=tmp_path / "credentials",
        AWS_EC2_METADATA_DISABLED="true",
    )
    volumes = [volume_for([], {"endpoint": web.url, "profile": s}) for s in ("process", "file")]
    for key in ("first", "second"):
        issue(key)
        wait_until(lambda key=key: list(map(signer, volumes)) == [(key, "eu-west-3")] * 2)
    with pytest.raises(gpuload.LoaderError, match=r"profile .* could not be found"):
        exists({"endpoint": web.url, "profile": "other"})


def test_a_private_authority_is_trusted_only_when_it_is_named(tmp_path, variables):
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives import serialization as s
    from cryptography.hazmat.primitives.asymmetric import ec

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    years = datetime.datetime(2020, 1, 1), datetime.datetime(2120, 1, 1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *years)
    pem = builder.add_extension(address, False).sign(key, hashes.SHA256())
    (tmp_path / "ca.pem").write_bytes(pem := pem.public_bytes(s.Encoding.PEM))
    private = key.private_bytes(s.Encoding.PEM, s.PrivateFormat.PKCS8, s.NoEncryption())
    (tmp_path / "key.pem").write_bytes(private)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "ca.pem", tmp_path / "key.pem")
    (tmp_path / "bucket").mkdir()
    (tmp_path / "bucket" / "a.mp4").write_bytes(b"video")
    with serving(tmp_path, tls) as web:
        options, url = KEYS | ONCE | {"endpoint": web.url}, f"{web.url}/bucket/a.mp4"
        for place in (url, "s3://bucket/a.mp4"):
            with pytest.raises(gpuload.LoaderError, match=r"[Cc]ertificate"):
                volume_for([], options).exists(place)
        variables(AWS_CA_BUNDLE=tmp_path / "ca.pem")
        assert exists(options)
        trusting = volume_for([], {"client_options": {"root_certificate": pem}})
        assert trusting.blob(url).whole() == b"video"
