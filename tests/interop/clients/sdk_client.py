"""python sdk_client.py PROFILE RECORD KEY: register a data set, read it back, and register it again."""

import asyncio
import json
import sys

from hfc.fabric import Client


async def main(profile, record, key):
    client = Client(net_profile=profile)
    org = client.get_net_info("client", "organization")
    [name] = client.get_net_info("organizations", org, "users")
    channel = next(iter(client.get_net_info("channels")))
    client.new_channel(channel)
    call = {"requestor": client.get_user(org, name), "channel_name": channel, "cc_name": "learning"}
    # This client has no endorsement plan, so it asks every peer.
    register = call | {"peers": list(client.peers), "fcn": "register_dataset", "args": [record]}
    await client.chaincode_invoke(**register, wait_for_event=True)
    own_peers = client.get_net_info("organizations", org, "peers")
    return {
        "tx_id": client.evt_tx_id,
        "value": await client.chaincode_query(**call, peers=own_peers[:1], fcn="get", args=[key]),
        "refusal": await client.chaincode_invoke(**register),
    }


print(json.dumps(asyncio.run(main(*sys.argv[1:]))))
