"""What every command needs: flags, errors, files and threads."""
