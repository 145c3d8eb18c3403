"""did:webvh logs that are signed properly but may break any other rule, with entries a day apart from 2020 on."""

import json
from datetime import UTC, datetime, timedelta

from did_webvh.askar import AskarSigningKey
from did_webvh.core.proof import di_jcs_sign
from did_webvh.core.state import DocumentState

START = datetime(2020, 1, 1, tzinfo=UTC)


def new_key():
    return AskarSigningKey.generate("ed25519")


def witnessed_by(threshold, *keys):
    return {"threshold": threshold, "witnesses": [{"id": f"did:key:{key.multikey}"} for key in keys]}


def approvals(version_id, *keys, **options):
    return {"versionId": version_id, "proof": [di_jcs_sign({"versionId": version_id}, key, **options) for key in keys]}


class Log:
    def __init__(self, host="agent.example", key=None, **parameters):
        self.key = key or new_key()
        parameters["updateKeys"] = [str(self.key.multikey)]
        self.states = [DocumentState.initial(parameters, {"id": f"did:webvh:{{SCID}}:{host}"}, START)]
        self.last.sign(self.key)

    @property
    def last(self):
        return self.states[-1]

    @property
    def did(self):
        return self.last.document_id

    @property
    def text(self):
        return "".join(json.dumps(state.history_line()) + "\n" for state in self.states)

    def add(self, members=(), *, key=None, time=None, purpose="assertionMethod", **parameters):
        time = time or self.last.timestamp + timedelta(days=1)
        self.states.append(self.last.create_next(self.last.document | dict(members), parameters, time))
        self.last.proofs.append(di_jcs_sign(self.last.history_line(), key or self.key, purpose=purpose))
        return self
