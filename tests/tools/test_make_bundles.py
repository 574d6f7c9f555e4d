from tools.make_bundles import generate_bundle_files


def test_committed_bundle_files_are_current():
    outdated_paths = [
        path for path, text in generate_bundle_files().items() if path.read_text(encoding="utf-8") != text
    ]
    assert outdated_paths == [], "Run python -m tools.make_bundles"
