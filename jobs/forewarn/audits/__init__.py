"""Audits: stored scores against the outcomes that have matured since."""
