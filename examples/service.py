"""A bandit for each page, whose workers share and keep what they learn in one SQLite file.

    pip install 'tossup[sql]' fastapi uvicorn
    uvicorn --workers 4 --app-dir examples service:app

    GET  /choose?page=home                                   count an impression, and return its ID, arm and time
    POST /reward?page=home&id=...&arm=red&when=...           record its click, on any worker
    GET  /status?page=home                                   this worker's view

Each worker also logs its choices and clicks, and `python examples/service.py` judges an even split from those logs.
"""

import json
import os
import time
import uuid
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Literal

from fastapi import FastAPI, HTTPException

import tossup as ts

ARMS = os.environ.get("ARMS", "red,green,blue").split(",")
FOLDER = Path(os.environ.get("FOLDER", "."))
Page = Literal["home", "basket"]  # any other key would make a new bandit

store = ts.bandit.SQLStore(f"sqlite:///{FOLDER / 'bandits.db'}", name="buttons")
bandits = ts.Bandits(ARMS, store=store, min_share=0.02)  # a log says nothing of arms that are never shown


@asynccontextmanager
async def lifespan(app):
    with bandits:
        yield


app = FastAPI(lifespan=lifespan)


def log(**event):
    with open(FOLDER / f"choices-{os.getpid()}.jsonl", "a", encoding="utf-8") as file:
        print(json.dumps(event), file=file)


@app.get("/choose")
async def choose(page: Page = "home"):
    bandit = bandits[page]
    arm, probability = bandit.choose_with_probability()
    shown = {"id": uuid.uuid4().hex, "arm": arm, "when": time.time()}
    bandit.update_counts(arm, trials=1, when=shown["when"])
    log(**shown, page=page, probability=probability, arms=len(bandit.arms))
    return shown


@app.post("/reward")
async def reward(id: str, arm: str, when: float, page: Page = "home"):
    try:
        bandits[page].update(arm, 1, counted=True, when=when)
    except ValueError as error:
        raise HTTPException(400, str(error)) from None
    log(clicked=id)


@app.get("/status")
async def status(page: Page = "home"):
    return {"evidence": bandits[page].evidence(), "sync": store.health()._asdict()}


if __name__ == "__main__":
    lines = [line for path in FOLDER.glob("choices-*.jsonl") for line in path.read_text("utf-8").splitlines()]
    events = list(map(json.loads, lines))
    clicked = {event["clicked"] for event in events if "clicked" in event}
    choices = [event for event in events if "id" in event]
    logged = [choice["probability"] for choice in choices]
    even = [1 / choice["arms"] for choice in choices]
    print("Clicks for each visitor: the bandit, against an even split")
    print(ts.evaluate_policy([choice["id"] in clicked for choice in choices], logged, logged, baseline=even))
