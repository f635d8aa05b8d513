"""What the operating system offers: reads, mappings, durable writes, locks and limits."""
