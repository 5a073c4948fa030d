"""What both jobs do with bursts: ids, status, ranking and backfill."""
