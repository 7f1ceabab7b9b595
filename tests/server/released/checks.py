"""The checks that every release's templates go through."""

import json

from samecast.dev.publish_workflows import on_miniature
from samecast.dev.workflow import Workflow
from samecast.miniature import measures


def assert_inputs_keep_their_values(client, stored, name):
    workflow = Workflow.read(stored / "workflows" / f"{name}.json", client.definitions)
    # Muted nodes count too, since users switch them on.
    for node in workflow.document["nodes"]:
        node["mode"] = 0
    prompt = workflow.prompt()
    for key, node in json.loads((stored / "inputs.json").read_bytes())[name].items():
        assert prompt[key]["class_type"] == node["class_type"]
        assert {field: prompt[key]["inputs"].get(field) for field in node["inputs"]} == node["inputs"]


def assert_template_draws(client, latents_of, stored, name):
    workflow = on_miniature(client, name, stored / "workflows")
    workflow.set("SamecastAdaptiveCFGSampler", steps=10)
    workflow.set("SamecastSavePages", book=f"{stored.name} {name}")
    # The miniature's transformers are less of its compute than SDXL's, so there is less to save.
    workflow.set("SamecastFreqTSSearch", steps=12, trials=1, budget=0.9)
    saved = client.run(workflow.prompt())[str(workflow.titled("Save pages")["id"])]
    assert all(measures.present(latents_of([page])) for page in client.pictures(saved))
