"""A mock judge server on loopback, and a policy with scripted replies."""

import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from verl_urlvr.rewards import Generation, Group
from verl_urlvr.rewards.method import Method

YES, NO = r"So \boxed{True}", r"So \boxed{False}"


def make_completion(text, finish_reason="stop"):
    return 200, {"choices": [{"message": {"role": "assistant", "content": text}, "finish_reason": finish_reason}]}


@contextlib.contextmanager
def serve_judge(reply, *, key=None, models=("judge",), context=32768, owner="other", validate=None, list_status=200):
    """Yield the URL and the list of request bodies, to which `headers` and the arrival `time` are added.

    `reply(prompt)` returns a status, a body and optionally headers, or None to close the connection.
    `validate(request)` returns an error response, or None for a valid request.
    """
    requests = []
    cards = [{"id": model, "max_model_len": context, "owned_by": owner} for model in models]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_reply("/v1/models", lambda: (list_status, {"data": cards}))

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append({**request, "headers": self.headers, "time": time.time()})
            error = (validate and validate(request)) if request["model"] in models else (404, "")
            self.send_reply("/v1/chat/completions", lambda: error or reply(request["messages"][0]["content"]))

        def send_reply(self, path, build_response):
            if key and self.headers["Authorization"] != f"Bearer {key}":
                response = 401, {"error": f"Incorrect key: {self.headers['Authorization']}"}
            else:
                response = build_response() if self.path == path else (404, "")
            if response:
                body = response[1] if isinstance(response[1], bytes) else json.dumps(response[1]).encode()
                with contextlib.suppress(OSError):  # The client has timed out.
                    self.send_response(response[0])
                    self.send_header("Content-Length", str(len(body)))
                    for name, value in dict(*response[2:]).items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", requests
        finally:
            server.shutdown()


class ScriptedPolicy:
    """A policy with one token per character. `reply(prompt)` returns text, a Generation, or None for a failure."""

    context_length = 10_000

    def __init__(self, reply, tokenizer=None):
        self.reply, self.tokenizer, self.prompts = reply, tokenizer, []

    def encode_messages(self, messages):
        return list(map(ord, messages[0]["content"]))

    def generate(self, prompts, sampling):
        texts = ["".join(map(chr, ids)) for ids in prompts]
        self.prompts += texts
        return [Generation(reply) if isinstance(reply, str) else reply for reply in map(self.reply, texts)]


def score_group(name, responses, policy=None, question="What is it?", columns=None, **options):
    """Score `responses` as one group with the reward `name`, and return the Result."""
    method = Method(name, options)
    rollouts = method.build_parser().parse_responses([Generation(r) if isinstance(r, str) else r for r in responses])
    group = Group(id="g", rollouts=rollouts, question=question, columns=columns or {})
    return method.score_groups([group], {}, method.build_context(policy=policy))


def box_answers(*answers):
    return [f"\\boxed{{{answer}}}" for answer in answers]
