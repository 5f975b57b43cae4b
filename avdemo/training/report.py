"""The evaluation report: metric values with sample sizes and baselines, as Markdown or JSON."""

from enum import StrEnum, auto
from typing import Literal

from pydantic import BaseModel, ConfigDict, NonNegativeInt

from avdemo.core.tables import TableRow, format_table


class Metric(StrEnum):
    """The keys of a JSON report. Add new ones; never rename one."""

    accuracy = auto()
    balanced_accuracy = auto()
    top_5_accuracy = auto()
    precision = auto()
    recall = auto()
    specificity = auto()
    false_positive_rate = auto()
    f1 = auto()
    roc_auc = auto()
    ece = auto()  # expected calibration error
    pearson_r = auto()
    answer_rate = auto()  # the fraction of trials without an abstention
    recall_at_1 = auto()  # retrieval
    recall_at_5 = auto()
    r1_at_0_3 = auto()  # moment retrieval: top-1 recall at a temporal IoU threshold
    r1_at_0_5 = auto()
    r1_at_0_7 = auto()
    map = auto()  # mean average precision
    hit_at_1 = auto()  # highlight detection: whether the most salient time is a highlight
    highlight_map = auto()
    boundary_f1 = auto()
    pointing_accuracy = auto()
    iou = auto()
    ciou = auto()  # consensus IoU
    ciou_auc = auto()
    nmi = auto()  # normalized mutual information
    ari = auto()  # adjusted Rand index
    frechet_distance = auto()
    relative_error = auto()  # the norm of the error, over that of the reference
    median_signed_error_seconds = auto()
    median_absolute_error_seconds = auto()
    max_absolute_error_seconds = auto()
    median_angular_error_degrees = auto()
    max_angular_error_degrees = auto()
    mean_confidence = auto()
    source_count = auto()
    prediction_rate = auto()  # a cell of a row-normalized confusion matrix
    cluster_agreement = auto()  # of two clusterings, after optimal matching
    cluster_count = auto()
    kl_divergence = auto()
    clip_score = auto()  # 100 times the cosine between an image and audio in a shared embedding space
    class_coverage = auto()  # the fraction of the labels that a method supports
    pairwise_accuracy = auto()  # how often a positive scores above its negative
    mean_return = auto()
    min_return = auto()
    max_return = auto()
    return_standard_error = auto()
    distinct_sound_count = auto()


class _ReportModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Baseline(_ReportModel):
    """A trivial method's value on the same samples."""

    name: str
    value: float


class MetricResult(_ReportModel):
    metric: Metric
    value: float | None  # None if undefined, such as precision without any answer
    sample_size: NonNegativeInt
    baseline: Baseline | None  # required, so that omitting a baseline is explicit
    method: str = ""  # the model or ablation, if the section compares several
    subset: str = ""  # the data or trial condition, if the section has several


class ReportSection(_ReportModel):
    key: str  # snake_case and stable, unlike the title
    title: str
    results: list[MetricResult]

    def to_markdown(self) -> str:
        return f"## {self.title}\n\n{format_table([_build_table_row(result) for result in self.results])}"


class EvaluationReport(_ReportModel):
    format: Literal[1] = 1
    task: str
    split: str
    sections: list[ReportSection]

    def get_result(
        self, section_key: str, metric: Metric, method: str = "", subset: str = ""
    ) -> MetricResult:
        results = {
            (section.key, result.metric, result.method, result.subset): result
            for section in self.sections
            for result in section.results
        }
        return results[section_key, metric, method, subset]

    def merge_report(self, other: "EvaluationReport", label: str) -> "EvaluationReport":
        """Add to each section the results of `other`, a run of the same evaluator, with `label` as method."""
        sections = []
        for section, other_section in zip(self.sections, other.sections, strict=True):
            labelled_results = [
                result.model_copy(update={"method": f"{label}: {result.method}".removesuffix(": ")})
                for result in other_section.results
            ]
            sections.append(section.model_copy(update={"results": section.results + labelled_results}))
        return self.model_copy(update={"sections": sections})

    def to_markdown(self) -> str:
        blocks = [f"# {self.task} ({self.split})", *(section.to_markdown() for section in self.sections)]
        return "\n\n".join(blocks) + "\n"

    def to_json(self) -> str:
        """Strict JSON at full precision. A value that is not finite becomes null."""
        return self.model_dump_json(indent=2) + "\n"


def _build_table_row(result: MetricResult) -> TableRow:
    row: TableRow = {}
    if result.method:
        row["method"] = _escape_cell(result.method)
    if result.subset:
        row["subset"] = _escape_cell(result.subset)
    row["metric"] = result.metric.value
    row["value"] = "n/a" if result.value is None else result.value
    row["n"] = result.sample_size
    if result.baseline:
        row["baseline"] = f"{result.baseline.value:.2f} ({_escape_cell(result.baseline.name)})"
    return row


def _escape_cell(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|")
