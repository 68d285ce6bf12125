"""What to tell someone whose code imports a module that its environment lacks."""

# Well-known modules whose package has another name.
_PACKAGES = {
    "attr": "attrs",
    "bs4": "beautifulsoup4",
    "Crypto": "pycryptodome",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "docx": "python-docx",
    "dotenv": "python-dotenv",
    "faiss": "faiss-cpu",
    "fitz": "pymupdf",
    "jwt": "pyjwt",
    "llama_cpp": "llama-cpp-python",
    "magic": "python-magic",
    "PIL": "pillow",
    "pptx": "python-pptx",
    "psycopg2": "psycopg2-binary",
    "serial": "pyserial",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "whisper": "openai-whisper",
    "yaml": "pyyaml",
    "zmq": "pyzmq",
}


def package_advice(module: str, file: str) -> str:
    """A module's name is never offered as a package's, since anyone may have published one under it."""
    if module in _PACKAGES:
        return f"The package {_PACKAGES[module]} provides {module}. Add it to {file}."
    return f"Add the package that provides a module to {file}. Its name may not be the module's."
