import shlex
import subprocess

import pytest

from policybench.model.commands import command_to_copy, masked_command


@pytest.mark.parametrize(
    "line",
    [
        "env TOKEN=hunter2 serve",
        "env 'DB_PASSWORD=hunter2 and hunter2' serve",
        "env PGPASSWORD=hunter2 AWS_SECRET_ACCESS_KEY=hunter2 serve",
        "serve --api-key hunter2 --hf_token=hunter2 --accessToken hunter2",
        "serve postgres://me:hunter2@db/x 'https://x/y?a=1&token=hunter2&b=2'",
        "sh -c 'TOKEN=hunter2 serve --password \"hunter2 hunter2\"; echo'",
        "curl -H 'Authorization: Bearer hunter2' -u me:hunter2",
        'serve --config \'{"api_key": "hunter2"}\' --env=TOKEN=hunter2 cfg.secret=hunter2',
        "serve --wandb.api_key hunter2 --db.password hunter2 --api-key hunter2 hunter2b --port 80",
        "env API_KEYS=hunter2 HF_TOKEN_2=hunter2 OPENAI_API_KEY_PROD=hunter2 serve",
        "sh -c 'serve --db.password hunter2'",
        "serve hf_ABhunter2cdefghijklmnop",
    ],
)
def test_secrets_are_masked_once_and_for_all(line):
    masked = masked_command(shlex.split(line))
    assert "hunter2" not in " ".join(masked) and masked_command(masked) == masked
    assert command_to_copy(masked).startswith("# Put back") and len(masked) == len(
        shlex.split(line)
    )


def test_other_settings_stay():
    words = shlex.split(
        "python serve.py --max-tokens 128 --tokenizer hf_models --eos-token 2 --key-dim 64 "
        "--password-file secrets.txt --use-auth --port 80 -u 1000:1000 http://host:80/a@b PWD=/x"
    )
    assert masked_command(words) == tuple(words)


def test_the_words_after_a_key_stay():
    rest = ("python3", "bench.py", "4096", "meta-llama/Llama-3-8B")
    assert masked_command(["run", "--api-key", "k", *rest])[3:] == rest


def test_a_script_keeps_all_but_its_secret():
    masked = masked_command(["sh", "-c", "TOKEN=hunter2 serve --port 80"])
    assert masked[2] == "TOKEN=<secret> serve --port 80" and "(TOKEN)" in command_to_copy(masked)


def test_a_shell_reads_a_printed_command_back():
    words = ["a\tb", "it's\n", "caf\u00e9\t", "$HOME", "\\"]
    line = command_to_copy(["printf", "%s|", *words])
    assert line.isprintable()
    assert subprocess.check_output(["bash", "-c", line], text=True) == "|".join([*words, ""])
