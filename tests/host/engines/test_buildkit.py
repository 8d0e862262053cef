import pytest

from confucius.host.engines.docker import buildkit


@pytest.mark.parametrize(
    ("lines", "need"),
    [
        ("RUN cat <<'EOF' >/a\nb\nEOF", "newer"),
        ("RUN true && \\\r\n  cat >/a <<EOF\r\nb\r\nEOF", "newer"),
        ("COPY --link a /a", "newer"),
        ("COPY --chown=1 --chmod=755 a /a", "any"),
        ("run \\\n  --mount=type=cache,target=/a true", "any"),
        ("ARG TARGETARCH", "any"),
        ("FROM --platform=$BUILDPLATFORM b", "any"),
        ("ARG TARGETARCH=amd64", ""),
        ("RUN echo $((1<<n)) && cat <<<word && tool --network none", ""),
    ],
)
def test_what_a_dockerfile_needs_and_this_machine_lacks_is_named(tmp_path, monkeypatch, lines, need):
    monkeypatch.setenv("PATH", str(tmp_path))
    (file := tmp_path / "Dockerfile").write_text(f"FROM a\n{lines}\n")
    assert buildkit.is_needed(file) == ("buildx" in buildkit.lack(file, "28.2.2")) == bool(need)
    assert ("Docker 23" in buildkit.lack(file, "20.10.24+dfsg1")) == (need == "newer")
    file.write_text(f"# syntax=docker/dockerfile:1\nFROM a\n{lines}\n")
    assert "Docker 23" not in buildkit.lack(file, "20.10.24+dfsg1")
