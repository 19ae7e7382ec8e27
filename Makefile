BIN := .venv/bin
WORDS ?= person, bicycle, car

.PHONY: demo test lint

demo: .venv/demo.installed
	mkdir -p work_dirs/demo
	$(BIN)/ovtr track "$$($(BIN)/python demo/find_clip.py)" --texts "$(WORDS)" \
		--out work_dirs/demo/bikes.mp4 --tracks work_dirs/demo/bikes.jsonl

test: .venv/dev.installed
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 2 --dist loadfile

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# mmengine asks for the OpenCV build that needs libGL, which slim systems lack.
.venv/%.installed: setup.py .python-version
	@tools/create_venv.sh .venv "$$(cat .python-version)"
	$(BIN)/pip install --quiet --prefer-binary --editable ".[$*]"
	$(BIN)/python -c "import cv2" 2>/dev/null || \
		$(BIN)/pip install --quiet --force-reinstall --no-deps opencv-python-headless
	touch $@
