import pytest


@pytest.fixture(scope="session")
def writer(tmp_path_factory):
    from selfplay import proposer_models

    return proposer_models.pretrain_model(tmp_path_factory.mktemp("writer"))
