"""An assessor behind HTTP. It needs only the light install, FastAPI and uvicorn."""
