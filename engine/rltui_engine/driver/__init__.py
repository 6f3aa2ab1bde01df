"""The detached process that owns a run: `python -P -m rltui_engine.driver RUN_FOLDER`."""
