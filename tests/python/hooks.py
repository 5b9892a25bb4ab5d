"""Changes each request of schemathesis just before it is sent.

No request may give the server an address to dial, other than its own. Every address that it takes
needs a colon, so text loses its colons, except for digests and times in fields that are no address.
"""

import itertools
import os
import re

import schemathesis

ADDRESS_FIELD = re.compile("url|uri|callback|repo|endpoint|host", re.IGNORECASE)
DIGEST_OR_TIME = re.compile(r"sha256:[0-9a-f]{64}|\d{4}-\d\d-\d\d[Tt][\d:.+Zz-]+")
# Random names find nothing, so every other request gets those of things that exist.
EXISTING = {"id": os.environ["RUN_ID"], "name": os.environ["NAME"], "bot": os.environ["NAME"]}
turns = itertools.cycle([True, False])


def confined(value, is_address=False):
    match value:
        case str() if is_address:
            return os.environ["SERVER_URL"] + "/healthz"
        case str():
            return value if DIGEST_OR_TIME.fullmatch(value) else value.replace(":", "")
        case bytes():
            return value.replace(b":", b"")
        case list():
            return [confined(item, is_address) for item in value]
        case dict():
            return {
                key: confined(item, is_address or bool(ADDRESS_FIELD.search(str(key))))
                for key, item in value.items()
            }
    return value


@schemathesis.hook
def before_call(_context, case, _kwargs):
    case.body, case.query = confined(case.body), confined(case.query)
    if next(turns):
        for part in (case.path_parameters, case.body):
            if isinstance(part, dict):
                part.update({key: EXISTING[key] for key in EXISTING if key in part})
    # Nothing executes the runs here, so a reply would be held for the whole time.
    if case.query and re.match(r"\s*\d", str(case.query.get("wait", ""))):
        case.query["wait"] = "1ms"
