import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest


@pytest.fixture(scope="session")
def model_with_lines(tmp_path_factory):
    from methods import reference_implementations

    return reference_implementations.make_model_with_lines(tmp_path_factory.mktemp("lines"))


@pytest.fixture(scope="session")
def classifier(tmp_path_factory, tiny_model):
    """A tiny random model whose class 1 is entailment."""
    import torch
    import transformers

    directory, tokenizer = tmp_path_factory.mktemp("classifier"), transformers.AutoTokenizer.from_pretrained(tiny_model)
    config = transformers.AutoConfig.from_pretrained(tiny_model, id2label={0: "neutral", 1: "ENTAILMENT"})
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


@pytest.fixture
def endpoint():
    """Starts a chat endpoint on loopback from a function of the prompt, and gives its URL and the prompts it got."""
    servers = []

    def start_server(reply):
        prompts = []

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_json(200, {"data": [{"id": "served"}]})

            def do_POST(self):
                prompts.append(
                    json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][0]["content"]
                )
                text = reply(prompts[-1])
                self.send_json(
                    *(text, {}) if isinstance(text, int) else (200, {"choices": [{"message": {"content": text}}]})
                )

            def send_json(self, status, body):
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

            def log_message(self, *arguments):
                pass

        servers.append(HTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=servers[-1].serve_forever, args=(0.01,), daemon=True).start()
        return f"http://127.0.0.1:{servers[-1].server_port}/v1", prompts

    yield start_server
    for server in servers:
        server.shutdown()
        server.server_close()
