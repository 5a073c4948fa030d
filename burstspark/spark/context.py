"""A run's Spark resources: job descriptions, cached frames and broadcasts."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from pyspark import Broadcast, StorageLevel
from pyspark.sql import DataFrame, SparkSession

from burstspark.progress import log
from burstspark.storage.writer import ResultWriter

_JOB_DESCRIPTION_PROPERTY = "spark.job.description"


class RunContext(ExitStack):
    """The Spark session of one command, and the resources that are released when it ends."""

    writer: ResultWriter  # set by `open_writing_context`

    def __init__(self, spark: SparkSession) -> None:
        super().__init__()
        self.spark = spark
        self.step_seconds: dict[str, float] = {}

    @property
    def core_count(self) -> int:
        return self.spark.sparkContext.defaultParallelism

    @contextmanager
    def time_step(self, name: str, description: str) -> Iterator[None]:
        """Time a step under `name` for the manifest, and show its jobs as `description` in Spark's UI."""
        spark_context, start_time = self.spark.sparkContext, time.perf_counter()
        outer_description = spark_context.getLocalProperty(_JOB_DESCRIPTION_PROPERTY)
        spark_context.setJobDescription(f"burstspark: {description}")
        try:
            yield
        finally:
            if spark_context._jsc:  # Spark may have stopped during the step
                spark_context.setLocalProperty(_JOB_DESCRIPTION_PROPERTY, outer_description)  # type: ignore[arg-type]
        self.step_seconds[name] = round(self.step_seconds.get(name, 0) + time.perf_counter() - start_time, 2)
        log.info("%s: %.1f s", name, self.step_seconds[name])

    def submit_async[T](self, function: Callable[[], T]) -> Future[T]:
        """Run `function` in a thread, so that one small job executes while the next is planned."""
        spark_context = self.spark.sparkContext
        description = spark_context.getLocalProperty(_JOB_DESCRIPTION_PROPERTY)

        def run_with_description() -> T:
            spark_context.setLocalProperty(_JOB_DESCRIPTION_PROPERTY, description)  # type: ignore[arg-type]
            return function()

        return self.enter_context(ThreadPoolExecutor(1)).submit(run_with_description)

    def persist_frame(self, frame: DataFrame) -> DataFrame:
        """Cache `frame` until the run ends. It is stored on disk, to leave memory for shuffles and Python workers."""
        self.callback(frame.unpersist)
        return frame.persist(StorageLevel.DISK_ONLY)

    def broadcast_value[T](self, value: T) -> Broadcast[T]:
        broadcast = self.spark.sparkContext.broadcast(value)
        self.callback(broadcast.destroy)
        return broadcast
