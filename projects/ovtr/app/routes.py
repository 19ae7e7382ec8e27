"""The HTTP interface of the page. Each request that changes a workspace returns its new state."""

import shutil
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from ovtr.analytics.source_video import open_video
from ovtr.app.messages import describe_error, translate_message
from ovtr.app.model_pool import ModelPool
from ovtr.app.project import Project
from ovtr.app.settings import Settings
from ovtr.app.workspace import Workspace
from ovtr.errors import InputError
from ovtr.labels.track_edits import Delete, Merge, Rename
from ovtr.video.source import Source

PAGE_DIRECTORY = Path(__file__).parents[1] / "assets" / "app"

Endpoint = Callable[[Request], Awaitable[Response]]


class EditRequest(msgspec.Struct, forbid_unknown_fields=True):
    merges: list[Merge] = []
    renames: list[Rename] = []
    deletions: list[Delete] = []


class Api:
    """Holds each tab's workspace. Each starts with `source`; files go to `directory`."""

    def __init__(self, pool: ModelPool, directory: Path, source: Source | None) -> None:
        self._pool, self._directory, self._source = pool, directory, source
        self._workspaces: dict[str, Workspace] = {}

    def create_routes(self) -> list[BaseRoute]:
        endpoints: list[tuple[str, str, Endpoint]] = [
            ("GET", "state", self._send_state),
            ("POST", "videos", self._upload_video),
            ("GET", "videos/{index:int}/frames/{frame_index:int}", self._send_frame),
            ("GET", "videos/{index:int}/results/{result_id}/{key}", self._send_file),
            ("GET", "videos/{index:int}/thumbnails/{track_id:int}", self._send_thumbnail),
            ("POST", "videos/{index:int}/preview", self._send_detections),
            ("POST", "videos/{index:int}/{action}", self._apply_action),
        ]
        routes = [
            Route(f"/workspaces/{{workspace}}/{path}", self._report_errors(call), methods=[method])
            for method, path, call in endpoints
        ]
        return [*routes, Mount("/", StaticFiles(directory=PAGE_DIRECTORY, html=True))]

    def close(self) -> None:
        for workspace in self._workspaces.values():
            for project in workspace.projects:
                project.close()

    async def _send_state(self, request: Request) -> Response:
        return _encode_json(await run_in_threadpool(self._get_workspace(request).describe_state))

    async def _upload_video(self, request: Request) -> Response:
        directory = Path(tempfile.mkdtemp(dir=self._directory))
        path = directory / Path(request.query_params.get("name", "video")).name
        try:
            with path.open("wb") as file:
                async for chunk in request.stream():
                    await run_in_threadpool(file.write, chunk)
            self._get_workspace(request).add_video(await run_in_threadpool(open_video, str(path)))
        except Exception:
            shutil.rmtree(directory)
            raise
        return await self._send_state(request)

    async def _apply_action(self, request: Request) -> Response:
        project, body = self._get_project(request), await request.body()
        match request.path_params["action"]:
            case "select":
                self._get_workspace(request).selected_index = request.path_params["index"]
            case "settings":
                project.settings = msgspec.json.decode(body, type=Settings)
            case "run":
                project.settings = msgspec.json.decode(body, type=Settings)
                await run_in_threadpool(project.start_run)
            case "stop":
                project.request_stop()
            case "edit":
                edits = msgspec.json.decode(body, type=EditRequest)
                await run_in_threadpool(
                    project.apply_edits, [*edits.merges, *edits.renames, *edits.deletions]
                )
            case "undo":
                await run_in_threadpool(project.undo_revision)
            case _:
                raise HTTPException(404)
        return await self._send_state(request)

    async def _send_detections(self, request: Request) -> Response:
        settings = msgspec.json.decode(await request.body(), type=Settings)
        detect_objects = self._get_project(request).preview.detect_objects
        detections, warnings = await run_in_threadpool(detect_objects, settings)
        warnings = [translate_message(warning, self._directory) for warning in warnings]
        return _encode_json(dict(detections=detections, warnings=warnings))

    async def _send_frame(self, request: Request) -> Response:
        encode_frame = self._get_project(request).preview.encode_frame
        image = await run_in_threadpool(encode_frame, request.path_params["frame_index"])
        return Response(image, media_type="image/jpeg")

    async def _send_thumbnail(self, request: Request) -> Response:
        result = self._get_project(request).result
        thumbnails = result.revision.recording.thumbnails if result else {}
        if (image := thumbnails.get(request.path_params["track_id"])) is None:
            raise HTTPException(404)
        return Response(image, media_type="image/jpeg")

    async def _send_file(self, request: Request) -> Response:
        result = self._get_project(request).result
        if result is None or result.directory.name != request.path_params["result_id"]:
            raise HTTPException(404, "This result was replaced by a newer one.")
        path = await run_in_threadpool(result.prepare_file, request.path_params["key"])
        return FileResponse(path, filename=path.name, content_disposition_type="inline")

    def _get_workspace(self, request: Request) -> Workspace:
        if (key := request.path_params["workspace"]) not in self._workspaces:
            self._workspaces[key] = Workspace(self._pool, self._directory, self._source)
        return self._workspaces[key]

    def _get_project(self, request: Request) -> Project:
        projects = self._get_workspace(request).projects
        if (index := request.path_params["index"]) >= len(projects):
            raise HTTPException(404)
        return projects[index]

    def _report_errors(self, endpoint: Endpoint) -> Endpoint:
        """Wrap `endpoint`, so that an error becomes a response of one line of text."""

        async def call_endpoint(request: Request) -> Response:
            try:
                return await endpoint(request)
            except HTTPException:
                raise
            except msgspec.DecodeError as error:
                message, status = f"the request is invalid: {error}", 400
            except Exception as error:
                message = translate_message(describe_error(error), self._directory)
                status = 400 if isinstance(error, InputError) else 500
            return Response(message.encode(errors="replace"), status, media_type="text/plain")

        return call_endpoint


def _encode_json(content: object) -> Response:
    return Response(msgspec.json.encode(content), media_type="application/json")
