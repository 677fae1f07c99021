import numpy as np
import pytest

import trtstudio
from tests import models
from tests.pipeline.test_convert import answers, convert


def test_the_public_api_runs_an_export(tmp_path):
    model = models.classifier()
    data = np.random.default_rng(0).random((3, 16, 16, 3), np.float32)
    with trtstudio.Model(convert(model, tmp_path).folder, cpu=True) as runner:
        np.testing.assert_allclose(runner.run({"picture": data})["classes"], answers(model, picture=data), atol=1e-5)
        with pytest.raises(trtstudio.UserError, match="'picture' is missing"):
            runner.run({})
