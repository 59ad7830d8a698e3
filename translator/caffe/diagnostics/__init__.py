"""The notes and warnings about a translated net."""
