"""What runs in the loader process: it schedules batches, and never decodes."""
