"""One /v1/shell session, driven through AIO's SDK."""

from typing import Any

from harness import Endpoint, eventually


class Session:
    def __init__(self, endpoint: Endpoint, **options: Any) -> None:
        self.endpoint = endpoint
        self.id = self.api.create_session(**options).data.session_id

    @property
    def api(self) -> Any:
        """Follows a restarted server to its new port."""
        return self.endpoint.sdk.shell

    def run(self, command: str, **options: Any) -> Any:
        return self.api.exec_command(id=self.id, command=command, **options).data

    def result(self, command: str, **options: Any) -> tuple[int, str]:
        result = self.run(command, **options)
        return result.exit_code, result.output

    def out(self, command: str, **options: Any) -> str:
        """Requires success."""
        code, output = self.result(command, **options)
        assert code == 0, output
        return output

    def write(self, keys: str, enter: bool = False) -> None:
        self.api.write_to_process(id=self.id, input=keys, press_enter=enter)

    def view(self) -> Any:
        return self.api.view(id=self.id).data

    def finish(self) -> Any:
        """The view once the command has ended."""
        eventually(lambda: self.api.wait_for_process(id=self.id).data.status != "running")
        return self.view()

    def fetch(self, **options: Any) -> Any:
        reply = self.endpoint.http.post("/v1/shell/output", json={"id": self.id} | options)
        return reply.raise_for_status().json()["data"]
