"""The server of `ovtr app`. Its page is in `assets/app`. It needs Starlette and uvicorn."""
