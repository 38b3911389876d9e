import asyncio
import os
import signal
import ssl
import subprocess
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bsiwatch_service.errors import StartError
from bsiwatch_service.ingest.mllp import MllpLimits, check_settings, serve_mllp
from bsiwatch_service.ingest.mllp_frames import FrameParser
from bsiwatch_service.metrics import Metrics
from bsiwatch_service.settings import Settings
from tests.support.feeds import (
    answered,
    connect,
    feeding,
    frame,
    mllp_client,
    read_answers,
    stored,
)
from tests.support.messages import adt, obx, oru, v2
from tests.support.processes import eventually, free_port, stop_group


@pytest.fixture(scope="module")
def service():
    with feeding() as running:
        yield running


def minutes_ago(minutes):
    return (datetime.now(UTC) - timedelta(minutes=minutes)).strftime("%Y%m%d%H%M%S+0000")


def pulse(patient, value=80, minutes=30, **header):
    result = obx("8867-4^^LN", value, "/min")
    return oru(result, patient=patient, time=minutes_ago(minutes), **header)


@settings(derandomize=True, max_examples=50)
@given(st.lists(st.integers(0, 40)))
def test_frames_are_found_however_the_stream_is_cut(cuts):
    stream, frames = b"\x0bone\x1c\r\n\x0bgiven up\x0bMSH|two\x0bthree\x1c\r", FrameParser()
    edges = [0, *sorted(cuts), len(stream)]
    found = [f for a, b in pairwise(edges) for f in frames.feed(stream[a:b])]
    assert found == [b"one", b"MSH|two\x0bthree"]
    assert not frames.unfinished


def test_a_bad_message_never_blocks_the_feed(service, patient):
    huge = pulse(patient, control="big") + "NTE|" + "x" * 5 * 2**20
    sent = [
        pulse(patient, 8000, control="a"),
        "not HL7",
        huge,
        pulse(patient, minutes=-60, control="b"),
        v2("SIU^S12", control="c"),
        pulse(patient, control="d", tail="|||AL|AL"),
    ]
    with connect(service.mllp_port) as connection:
        connection.sendall(b"".join(map(frame, sent)))
        answers = read_answers(connection, 7)
    assert [each[:2] for each in answers] == [
        *(("AE", "a"), ("AE", ""), ("AE", "big"), ("AE", "b")),
        *(("AA", "c"), ("CA", "d"), ("AA", "d")),
    ]
    for (_, _, text), cause in zip(answers, ("plausible", "MSH", "bytes", "future"), strict=False):
        assert cause in text
    assert stored(service, patient) == [("heart_rate", 80)]


def test_a_merge_moves_the_data_and_late_messages_follow(service, patient):
    old, new = (f"{patient}{end}^^^H" for end in "ab")
    feed = [
        adt("A01", minutes_ago(90), patient=old),
        pulse(old, 70, 50),
        v2("ADT^A40", f"PID|||{new}", f"MRG|{old}"),
        v2("ADT^A40", f"PID|||{old}", f"MRG|{new}"),
        pulse(old, 90, 40),
    ]
    with mllp_client(service) as client:
        assert {answered(client.send_message(each))[0] for each in feed} == {"AA"}
    assert stored(service, f"{patient}b", "H") == [("heart_rate", 70), ("heart_rate", 90)]
    assert service.get(f"{patient}b", "score", authority="H")["stay"] == "V1"


def test_the_same_messages_are_taken_over_http(service, patient):
    body = pulse(patient, control="a") + pulse(patient, "x", control="b")
    response = service.http.post("/hl7v2", content=body.replace("\r", "\n"))
    answers = [answered(b"MSH" + each)[:2] for each in response.content.split(b"MSH")[1:]]
    assert (response.status_code, answers) == (200, [("AA", "a"), ("AE", "b")])
    assert service.http.post("/hl7v2", content=pulse(patient, tail="|||NE|NE")).status_code == 204
    assert service.http.post("/hl7v2", content="").status_code == 400
    assert (
        service.http.post("/hl7v2", content=body, headers={"Authorization": ""}).status_code == 401
    )


def test_an_outage_delays_the_answer_and_what_was_acknowledged_survives_a_kill(service, patient):
    message, pid = pulse(patient), service.redis_pid()
    with mllp_client(service) as client, connect(service.mllp_port) as unanswered:
        os.kill(pid, signal.SIGSTOP)
        try:
            unanswered.sendall(frame(pulse(f"{patient}-2", tail="|||NE|NE")))
            client.socket.sendall(frame(message))
            response = service.http.post("/hl7v2", content=message)
            assert (response.status_code, list(response.json())) == (503, ["detail"])
            eventually(lambda: 'route="mllp",status="503"' in service.http.get("/metrics").text)
        finally:
            os.kill(pid, signal.SIGCONT)
        assert read_answers(client.socket, 1)[0][0] == "AA"
        eventually(lambda: service.http.get(f"/v1/patients/{patient}-2/score").is_success)
        assert answered(client.send_message(pulse(patient, 90, 20)))[0] == "AA"
        os.kill(pid, signal.SIGKILL)
        stop_group(service.process)
    service.start()
    assert stored(service, patient) == [("heart_rate", 80), ("heart_rate", 90)]


class Echo:
    """Stands in for the feeds, where only the listener is under test."""

    async def ingest_hl7(self, body, channel):
        return [body]


def talk(script, limits=None, **options):
    async def run():
        chosen = Settings(mllp_port=free_port(), **options)
        check_settings(chosen)
        writers = []

        async def send(data, **tls):
            reader, writer = await asyncio.open_connection("127.0.0.1", chosen.mllp_port, **tls)
            writers.append(writer)
            writer.write(data)
            return reader

        async with serve_mllp(chosen, Echo(), Metrics(), limits), asyncio.timeout(60):
            try:
                return await script(send)
            finally:
                for writer in writers:
                    writer.transport.abort()

    return asyncio.run(run())


async def heard(sending):
    """What comes back first. Nothing means that the connection was closed."""
    try:
        return await (await sending).read(100)
    except OSError:
        return b""


HELLO = frame("hello")


@pytest.mark.parametrize(
    ("data", "limits"),
    [
        (b"", MllpLimits(idle_seconds=0.05)),
        (b"\x0bhalf", MllpLimits(frame_seconds=0.05)),
        (b"\x0b" + b"x" * 300_000, MllpLimits(bytes_held=100_000, frame_seconds=600)),
        (b"POST / HTTP/1.1\r\n\r\n" + HELLO, MllpLimits()),
    ],
    ids=["idle", "stalled", "too much held", "not MLLP"],
)
def test_a_connection_is_closed_at_its_limits_and_the_next_is_served(data, limits):
    async def script(send):
        return await heard(send(data)), await heard(send(HELLO))

    assert talk(script, limits) == (b"", HELLO)


def test_connections_are_limited_in_number_and_by_address():
    async def twice(send):
        return await heard(send(HELLO)), await heard(send(HELLO))

    assert talk(twice, MllpLimits(connections=1)) == (HELLO, b"")
    assert talk(twice, mllp_allow="127.0.0.2") == (b"", b"")
    assert talk(twice, mllp_allow="127.0.0.0/8") == (HELLO, HELLO)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"mllp_host": "0.0.0.0"}, "beyond loopback"),
        ({"mllp_host": "0.0.0.0", "mllp_allow": "0.0.0.0/0"}, "not every address"),
        ({"mllp_client_ca": "ca.pem"}, "needs --tls-cert"),
        ({"tls_cert": "absent.pem"}, "cannot load"),
    ],
)
def test_an_unsafe_listener_does_not_start(options, cause):
    with pytest.raises(StartError, match=cause):
        check_settings(Settings(mllp_port=free_port(), **options))


def test_a_port_that_another_service_has_is_refused(service):
    with pytest.raises(StartError, match="in use"):
        check_settings(Settings(mllp_port=service.mllp_port))


def test_with_a_client_ca_only_its_certificates_are_served(tmp_path):
    def certificate(name):
        paths = tmp_path / f"{name}.pem", tmp_path / f"{name}.key"
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
        names = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
        files = ["-out", paths[0], "-keyout", paths[1]]
        subprocess.run([*command.split(), *names, *files], check=True, capture_output=True)
        return paths

    server, engine, stranger = map(certificate, ("server", "engine", "stranger"))

    async def script(send):
        answers = [await heard(send(HELLO))]
        for own in (None, stranger, engine):
            context = ssl.create_default_context(cafile=server[0])
            if own:
                context.load_cert_chain(*own)
            answers.append(await heard(send(HELLO, ssl=context)))
        return [each == HELLO for each in answers]

    served = talk(script, tls_cert=server[0], tls_key=server[1], mllp_client_ca=engine[0])
    assert served == [False, False, False, True]
