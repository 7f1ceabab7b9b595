"""Names, pronouns and tag prompts, read as a person reads them."""

import pytest

from samecast.core.story.cast import add_character
from samecast.core.story.english import plural
from samecast.core.story.story import parse_story
from samecast.tests.support import refused

FOX, BEAR, ATTIC = "small fox with a scarf", "tall bear in a coat", "cosy attic bedroom"


def cast_of(*rows):
    cast = ()
    for name, description, subject, *more in rows:
        cast = add_character(cast, name, description, subject, None, None, *more)
    return cast


PIP, BO = ("Pip", f"a {FOX}", "fox"), ("Bo", f"a {BEAR}", "bear")
VILLAGE = cast_of(
    (*PIP, "Pippa; the cub"),
    BO,
    ("Attic", f"a {ATTIC}", "attic"),
    ("Hob the Badger", "an old badger", "badger"),
    ("Zoë", "a girl", "girl"),
    ("Mrs. Hale", "a grey lady", "lady"),
    ("Tom Hale", "a boy", "boy"),
    ("Little Snow-drop", "a lamb", "lamb"),
)
UNSAID = cast_of(PIP, BO)
SHE_AND_HE = cast_of((*PIP, "", "She/her"), (*BO, "", "he, him"))
CROWD = cast_of(
    (*PIP, "", "she"),
    (*BO, "", "he"),
    ("Al", "a mole", "mole", "", "he"),
    ("Kit", "a kid", "kid", "", "I"),
    ("Tin", "a robot", "robot", "", "it"),
)
ANIME = cast_of(
    ("Aki", "1girl, solo, red hair", "1girl"),
    ("Mio Sato", "1girl, solo, blue hair", "girl"),
    ("Ken", "1boy, black hair, solo", "1boy"),
    ("Rex", "corgi, red collar", "corgi"),
    ("Room", "classroom, no humans", "classroom"),
)


def page_of(line, cast, style=""):
    (page,) = parse_story(cast, style, line).pages
    for appearance in page.wording.appearances:
        noun = next(character.noun for character in cast if character.name == appearance.name)
        assert all(noun in page.prompt[slice(*span)] for span in appearance.subject)
        assert appearance.description[0] <= appearance.subject[0][0] < appearance.description[1]
    return page


@pytest.mark.parametrize(
    ("line", "prompt"),
    [
        ("Pip naps in the Attic", f"a {FOX} naps in the {ATTIC}"),
        ("rain on the draughty Attic", f"rain on the draughty {ATTIC}"),
        ("In the dark Attic, rain", f"In the dark {ATTIC}, rain"),
        ("rain on the (Attic:1.2)", f"rain on (the {ATTIC}:1.2)"),
        ("Zoë's Attic", f"a girl, the girl's {ATTIC}"),
        ("Zoë hugs her Bo", f"a girl hugs her {BEAR}"),
        ("One Bo, two Pips", f"One {BEAR}, two small foxes with a scarf"),
        ("Sleepy old Bo yawns", f"a sleepy old {BEAR} yawns"),
        ("Tired and hungry Pip sits", f"a tired and hungry {FOX} sits"),
        ("A very excited Pip jumps", f"a very excited {FOX} jumps"),
        ("Angry Zoë shouts", "an angry girl shouts"),
        ("Brave Hob digs", "a brave old badger digs"),
        ("Little Pip falls, and poor Pip cries", f"a {FOX} falls, and the poor fox cries"),
        ("Zoë is happy and wise Bo is sad", f"a girl is happy and a wise {BEAR} is sad"),
        ("Zoë hugs her friend Bo", f"a girl hugs her friend, a {BEAR}"),
        ("Pip the fox runs", f"a {FOX} runs"),
        ("the bear Bo sits", f"the {BEAR} sits"),
        ("There was a shy fox called Pip.", f"There was a shy {FOX}."),
        ("The draughty Attic creaks", f"The draughty {ATTIC} creaks"),
        ("Six-year-old Zoë sits", "a six-year-old girl sits"),
        ("Shy fox Pip runs", f"a shy {FOX} runs"),
        ("Pip's in the bath", f"a {FOX} is in the bath"),
        ("Mr. Bo sits", f"a {BEAR} sits"),
        # None of these words describes the name.
        ("In the dark Pip hides", f"In the dark a {FOX} hides"),
        ("In the morning Pip wakes", f"In the morning a {FOX} wakes"),
        ("In the city Pip gets lost", f"In the city a {FOX} gets lost"),
        ("One day Pip wakes", f"One day a {FOX} wakes"),
        ("In the garden Pip and Bo play", f"In the garden a {FOX} and a {BEAR} play"),
        ("In the kitchen Pip, all floury, bakes", f"In the kitchen a {FOX}, all floury, bakes"),
        ("Zoë is so happy Pip came", f"a girl is so happy a {FOX} came"),
        ("Zoë smiling Pip frowning", f"a girl smiling a {FOX} frowning"),
        ("Zoë shows Bo the bear cave", f"a girl shows a {BEAR} the bear cave"),
        ("Zoë tells Grandma Pip is lost", f"a girl tells Grandma, a {FOX} is lost"),
        ("Tired, Pip sits", f"Tired, a {FOX} sits"),
        ("'Hello Pip' says an owl", f"'Hello a {FOX}' says an owl"),
        ("It's Pip", f"It's a {FOX}"),
        ('"Look!" shouted Pip', f'"Look!" shouted a {FOX}'),
        ("Zoë frightened Pip", f"a girl frightened a {FOX}"),
        ("a fire to warm Pip", f"a fire to warm a {FOX}"),
        ("the owl hugged Pip", f"the owl hugged a {FOX}"),
        ("an owl lets her find Pip", f"an owl lets her find a {FOX}"),
        ("Zoë eats the cake Pip baked", f"a girl eats the cake a {FOX} baked"),
    ],
)
def test_a_description_fits_the_words_around_its_name(line, prompt):
    assert page_of(line, VILLAGE).prompt == prompt


@pytest.mark.parametrize(
    ("noun", "several"),
    [("fox", "foxes"), ("puppy", "puppies"), ("boy", "boys"), ("wolf", "wolves"), ("field mouse", "field mice")],
)
def test_plurals(noun, several):
    assert plural(noun) == several


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("Hob greets Pip", "Hob the Badger, Pip"),
        ("HOB GREETS PIP", "Hob the Badger, Pip"),
        ("hob greets pip", "Hob the Badger, Pip"),
        ("Badger greets Pip", "Hob the Badger, Pip"),
        ("Pip meets a badger by the hob", "Pip"),
        ("Zoe feeds Pip", "Zoë, Pip"),
        ("ZOË feeds Píp", "Zoë, Pip"),
        ("Mrs Hale waves", "Mrs. Hale"),
        ("mrs.hale waves at tom_hale", "Mrs. Hale, Tom Hale"),
        ("Pip waves at Mr. Hale", "Pip"),
        ("Hale waves [no Tom]", "Mrs. Hale"),
        ("Snowdrop bleats", "Little Snow-drop"),
        ("Little birds follow Pip", "Pip"),
        ("Pippa and Bo", "Pip, Bo"),
        ("The cub sleeps", "Pip"),
        ("Pip looks for Bo [no Bo]", "Pip"),
        ("Pippa's empty bed [no Pip]", ""),
        ("Pep follows Zoë [no Pip]", "Zoë"),
        # Plain words that are a letter away from a name.
        ("So Pip sits by the Pit. Too late! Go!", "Pip"),
        ('Bo lifts a pipe. "Pop!"', "Bo"),
    ],
)
def test_who_a_line_names(line, names):
    assert ", ".join(page_of(line, VILLAGE).names) == names


TALES = cast_of(
    ("Tom Hale", "a boy", "boy"),
    ("School Bus", "a yellow bus", "bus"),
    ("Little Red Riding Hood", "a girl", "girl"),
    ("Big Bad Wolf", "a grey wolf", "wolf"),
    ("The Moon", "a pale moon", "moon"),
    ("Mr. Fox", "a fox", "fox"),
    ("Mrs. Fox", "a vixen", "vixen"),
)


@pytest.mark.parametrize(
    ("line", "names", "doubted"),
    [
        ("Tom walks to school", "Tom Hale", False),
        ("Tom waves at the Bus", "Tom Hale, School Bus", False),
        ("Tom looks at the bright Moon", "Tom Hale, The Moon", False),
        ("Little Red meets the Wolf", "Little Red Riding Hood, Big Bad Wolf", False),
        ("HALE AND THE WOLF", "Tom Hale, Big Bad Wolf", False),
        ("Mr. and Mrs. Fox dance", "Mr. Fox, Mrs. Fox", False),
        ("Boo! Top! Tom jumps", "Tom Hale", False),
        ("School starts and Tom runs", "Tom Hale", True),
        ("Riding a bike, Tom waves", "Tom Hale", True),
        ("Tom meets Robin Hood", "Tom Hale", True),
        ("The Wolf meets Lucy Hale", "Big Bad Wolf", True),
        ("The Wolf meets Tom Thumb", "Big Bad Wolf", True),
    ],
)
def test_a_piece_of_a_name_that_may_be_a_word_or_somebody_elses(line, names, doubted):
    page = page_of(line, TALES)
    assert (", ".join(page.names), bool(page.doubts)) == (names, doubted)


def test_accents_tell_two_characters_apart():
    cast = cast_of(("Rene", "a boy", "boy"), ("René", "a man", "man"))
    assert page_of("René lifts Rene", cast).prompt == "a man lifts a boy"


def test_a_slip_in_a_line_without_capitals_is_doubted():
    assert page_of("pep follows bo", UNSAID).doubts == ("Did you mean Pip by 'pep'?",)


@pytest.mark.parametrize(
    ("cast", "line", "same_as"),
    [
        (SHE_AND_HE, "She hugs Bo", "Pip hugs Bo"),
        (SHE_AND_HE, "HE HUGS HER", "Bo HUGS Pip"),
        (SHE_AND_HE, "They run home", "Pip and Bo run home"),
        (SHE_AND_HE, "Bo waves at her", "Bo waves at Pip"),
        (SHE_AND_HE, "Bo holds her paw", "Bo holds Pip's paw"),
        (SHE_AND_HE, "She’s asleep", "Pip is asleep"),
        (SHE_AND_HE, "Bo opens the door and she runs in", "Bo opens the door and Pip runs in"),
        (SHE_AND_HE, "The boy waves and she hugs Bo", "The boy waves and Pip hugs Bo"),
        (SHE_AND_HE, "Pip smiles and they run", "Pip smiles and Pip and Bo run"),
        (SHE_AND_HE, "Bo helps her climb", "Bo helps Pip climb"),
        (SHE_AND_HE, "Pip sits on his shoulders", "Pip sits on Bo's shoulders"),
        (SHE_AND_HE, "She's got a hat", "Pip has got a hat"),
        (CROWD, "Bo hugs him", "Bo hugs Al"),
        (CROWD, "He runs [no Al]", "Bo runs"),
        (CROWD, "He runs [with Al]", "Al runs"),
        (CROWD, "I am with Pip", "Kit is with Pip"),
        (CROWD, "It beeps at Bo", "Tin beeps at Bo"),
        (UNSAID, "She hugs Bo [with Pip]", "Pip hugs Bo"),
        (UNSAID, "She hugs him [with Pip, Bo]", "Pip hugs Bo"),
        (UNSAID, "They run home [with Pip and Bo]", "Pip and Bo run home"),
        (UNSAID, "Bo waves. [with Pip]", "Bo waves, with Pip"),
        (UNSAID, "into the shed [with Pip]", "Pip, into the shed"),
        (cast_of((*PIP, "", "they"), (*BO, "", "he")), "They hug Bo", "Pip hug Bo"),
    ],
)
def test_a_pronoun_that_only_one_character_fits(cast, line, same_as):
    assert page_of(line, cast).wording == page_of(same_as, cast).wording


@pytest.mark.parametrize("cast", [UNSAID, SHE_AND_HE, CROWD], ids=["unsaid", "said", "crowd"])
@pytest.mark.parametrize(
    "line",
    [
        "Pip runs and she falls",
        "Pip wags her tail",
        "Pip looks behind her",
        "When she wakes, Pip yawns",
        "In her den, Pip sleeps",
        "Pip visits his house",
        "Pip meets an owl and he hoots",
        "An owl hoots. He sees Pip",
        '"He is late," says Pip',
        "‘I saw him,’ says Pip",
        "Pip picks berries and they are sweet",
        "Pip eats them",
        "Pip waves at the crowd and they cheer",
        "Pip finds his hat",
        "Pip helps her mother",
        "Tired as she is, Pip walks on",
        "Pip bakes a cake. It smells good",
        "It is raining on Pip",
    ],
)
def test_a_pronoun_that_brings_nobody_new_stays(cast, line):
    assert page_of(line, cast).prompt == line.replace("Pip", f"a {FOX}").replace("‘", "'").replace("’", "'")


def test_a_pronoun_that_is_left_to_a_stranger_is_doubted():
    (doubt,) = page_of("Bo meets an owl and she hoots", SHE_AND_HE).doubts
    assert doubt == "'she' is read as the owl. If it is Pip, add [with Pip]."
    assert page_of("Pip meets a llama and he spits", SHE_AND_HE).doubts == ("'he' is read as Bo. If not, add [no Bo].",)


@pytest.mark.parametrize(
    ("cast", "line", "phrases"),
    [
        (UNSAID, "She hugs Bo", ["who 'She' is", "[with Pip]", "pronouns"]),
        (UNSAID, "In the morning he hugs Bo", ["who 'he' is", "[with Pip]"]),
        (UNSAID, "Bo hugs her", ["who 'her' is", "[with Pip]"]),
        (UNSAID, "They run home", ["who 'They' is", "[with Pip and Bo]"]),
        (CROWD, "He hugs Pip", ["[with Bo]", "Bo or Al"]),
        (CROWD, "They run home", ["who 'They' is"]),
        (cast_of((*PIP, "", "they"), (*BO, "", "he")), "They run", ["who 'They' is"]),
        (cast_of((*PIP, "", "she"), BO), "Bo waves and she smiles", ["who 'she' is", "Pip or Bo"]),
        (SHE_AND_HE, "Her mother cooks", ["names nobody"]),
        (SHE_AND_HE, "They run home [no Bo]", ["names nobody"]),
        (VILLAGE, "The Attic is dark and she is afraid", ["who 'she' is"]),
        (VILLAGE, "Pep follows Zoë", ["'Pep'", "did you mean Pip", "[no Pip]"]),
        (VILLAGE, "Bo lifts Ppi", ["did you mean Pip"]),
        (VILLAGE, "Bo naps in the Atic", ["did you mean Attic"]),
        (VILLAGE, "Bo and Pips tail", ["did you mean Pip"]),
        (VILLAGE, "Hobb greets Pip", ["did you mean Hob the Badger"]),
        (VILLAGE, "Pip greets Hale", ["'Hale'", "Mrs. Hale or Tom Hale", "whole name"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_could_be_read_two_ways_is_asked(cast, line, phrases):
    with refused("line 1", *phrases):
        parse_story(cast, "", line)


@pytest.mark.parametrize(
    ("style", "line", "prompt"),
    [
        ("", "Aki, park", "1girl, solo, red hair, park"),
        ("", "1girl, solo, Aki, park", "1girl, solo, red hair, park"),
        ("", "Aki and Mio, 2girls, park", "2girls, girl, red hair, girl, blue hair, park"),
        ("", "(1girl:1.2), aki, mio_sato, (solo)", "2girls, girl, red hair, girl, blue hair"),
        ("", "Aki hugging Ken", "1girl, red hair, hugging, 1boy, black hair"),
        ("", "Aki, park [with Mio]", "2girls, girl, red hair, park, girl, blue hair"),
        ("", "Aki, Rex, Rex's ball", "1girl, red hair, corgi, red collar, corgi's ball"),
        ("", "Aki's Room", "1girl, solo, red hair, girl's classroom"),
        ("", "the sleepy Aki", "sleepy, 1girl, solo, red hair"),
        ("", "Aki, 2 girls", "2girls, girl, red hair"),
        ("", "Aki, 1boy", "1girl, red hair, 1boy"),
        ("", "Aki, multiple girls", "girl, red hair, multiple girls"),
        ("", "Aki, guitar solo, solo focus, Ken", "1girl, red hair, guitar solo, solo focus, 1boy, black hair"),
        ("", "Aki in the Room", "1girl, solo, red hair, in classroom"),
        ("best, 1girl, solo", "Room", "best, classroom, no humans"),
        (
            "best, (1girl, solo:1.2)",
            "Aki, Mio, (park, 1girl:1.1)",
            "best, 2girls, girl, red hair, girl, blue hair, (park:1.1)",
        ),
        ("best, 1girl, solo", "Ken", "best, 1boy, black hair, solo"),
        ("best, 1girl, solo", "Aki, Mio", "best, 2girls, girl, red hair, girl, blue hair"),
        ("best, 1girl, solo", "no humans, park [nobody]", "best, no humans, park"),
    ],
)
def test_count_tags_are_true(style, line, prompt):
    assert page_of(line, ANIME, style).prompt == prompt


def test_a_count_above_the_cast_is_doubted():
    assert "1 more than it names" in page_of("Aki, Mio, 3girls", ANIME).doubts[0]
    assert page_of("Aki, Mio, 2girls", ANIME).doubts == ()
