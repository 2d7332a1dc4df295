"""General helpers that know nothing of walnuts: files, settings, parallel work, tables and templates."""
