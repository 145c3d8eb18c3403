from tools.reference import pages


def test_the_generated_pages_say_what_the_code_says():
    generated = pages()
    stale = [path.name for path, text in generated.items() if path.read_text(encoding="utf-8") != text]
    assert generated and stale == [], "Run `make reference`."
