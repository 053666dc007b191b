"""The HTTP service that the command ``serve`` runs: post an image, and get its assessment.

Start with ``app``, which has the routes. ``limits`` keeps any request from overloading it,
``schema`` declares the answers, and ``reference`` renders them as the page ``/docs``. The files
``page.*`` are a demonstration page with a camera. It needs FastAPI and uvicorn, but no PyTorch.
"""
