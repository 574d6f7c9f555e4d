"""Studies: variants, folds and seeds on identical splits. The built-in studies are the YAML files in this package."""
