"""Models that weigh a row's earlier events against its candidate."""
