"""What a client must know of the languages, to send a program with its files."""

from typing import Annotated

from tollbox.contract.message import Message, about, published


class LanguageEntry(Message):
    name: str
    aliases: list[str]
    main: Annotated[str, about("The name that a request's code is saved under.")]
    compiled: bool
    installed: Annotated[bool, about("Whether this server runs it.")]


@published("languages")
class LanguageList(Message):
    """The languages that this server knows of."""

    languages: list[LanguageEntry]
    extensions: Annotated[
        dict[str, str], about("The language of a source file, by its extension in lower case.")
    ]

    def named(self, word: str) -> LanguageEntry | None:
        return next((each for each in self.languages if word in (each.name, *each.aliases)), None)

    def of_extension(self, extension: str) -> LanguageEntry | None:
        return self.named(self.extensions.get(extension.lower(), ""))
