"""Task graphs from workflow tools: WfFormat, DAX, DOT and STG."""
