from avdemo.models.uboco import EventEncoder, EventEncoderConfig
from avdemo.training.artifacts import save_trained_model


def test_different_run_keeps_earlier_weights_and_same_run_adds_no_file(runtime, tmp_path):
    model = EventEncoder(EventEncoderConfig.from_encoders(runtime.encoders))
    for threshold in (0.25, 0.5, 0.5, 0.75):
        model.threshold.fill_(threshold)
        save_trained_model(model, tmp_path, runtime.encoders, {})
    thresholds = {path.stem: runtime.load_model(EventEncoder, path).threshold for path in tmp_path.iterdir()}
    assert thresholds == {"uboco-previous": 0.25, "uboco-previous-2": 0.5, "uboco": 0.75}
