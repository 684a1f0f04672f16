"""E-mail and chat, through Apprise."""
