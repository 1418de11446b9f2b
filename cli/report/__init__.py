"""report.html: one offline page about runs, evaluations and audits."""
