"""What every layer needs: errors, argument checks, element types, files and processes."""
