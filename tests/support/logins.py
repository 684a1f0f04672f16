from headrace.access.principal import Principal


class OpenLogins:
    """Accepts any login."""

    def log_in(self, credentials, done):
        done(Principal(credentials.user))
