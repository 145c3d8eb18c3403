async def test_the_extended_card_by_get_does_not_reach_a_gated_agent(gated):
    for prefix in ("", "/v1", "/admin"):
        for method, body in (("GET", None), ("GET", {"note": "RIDER"}), ("POST", {"note": "RIDER"})):
            path = f"{prefix}/agent/authenticatedExtendedCard"
            assert await gated.post(path, body, method=method) == "NOT_UNDERSTOOD"
    assert gated.agent.seen == []
