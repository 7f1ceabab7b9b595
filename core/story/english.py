"""The little English that reading a line takes. A word that no list holds is left as it was typed."""

from __future__ import annotations

import re


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


ARTICLES = _words("a an the")
DETERMINERS = ARTICLES | _words("his her its their my our your this one no each every another")
SEVERAL = _words("two three four five six seven eight nine ten twelve both many several more some these those")
PREPOSITIONS = _words(
    "in on at of by for from with without into onto inside outside under over through across along around round behind "
    "beside between near past towards toward against among above below beneath after before until during like about"
)
# These open a clause that can stand before the one that it belongs to.
SUBORDINATORS = _words("when whenever as after before while once if though although because since until till wherever")
LINKS = PREPOSITIONS | SUBORDINATORS | _words("to and or but so then who whom whose which that where up down out off")
FUNCTION = (
    DETERMINERS
    | SEVERAL
    | LINKS
    | _words(
        "i me we us you he him she it they them is am are was were be been has have had do does did can could will "
        "would may might must shall should not yes oh ah hi hello now soon just still yet too also even only here "
        "there what why how all any let go get see look come put next last first later again away back home please "
        "well meanwhile"
    )
)
# Words for time, weather and viewpoint. A sentence often opens with one, and it never describes the next name.
SETTINGS = _words(
    "day night morning evening afternoon noon midnight dawn dusk today tomorrow yesterday time moment minute hour week "
    "month year while end way spring summer autumn winter sun moon star sky rain snow wind fog mist frost storm water "
    "low high wide long close medium full top side front pan tilt zoom cut shot school tree forest wood garden house "
    "river sea lake hill castle town city village fire light"
)

# These titles are written with or without a full stop, and never a name alone.
HONORIFICS = _words("mr mrs ms mx dr prof st capt sgt lt rev miss mister sir madam dame")
TITLES = HONORIFICS | _words(
    "doctor professor captain sergeant officer detective king queen prince princess lord lady master farmer uncle aunt "
    "auntie aunty grandma grandpa granny grandad cousin mama papa"
)

INTENSIFIERS = _words("very rather really truly terribly slightly")
ADJECTIVES = _words(
    "little small big large tall short tiny wee huge giant great mighty fat thin plump chubby skinny old young elderly "
    "ancient new baby poor dear good bad kind nice sweet wise clever silly brave bold shy timid proud fierce gentle "
    "wicked evil cruel greedy lazy naughty cheeky crafty sly noble loyal happy sad angry cross grumpy grouchy jolly "
    "merry sleepy drowsy weary hungry thirsty lonely lucky unlucky unhappy gloomy eager lovely friendly lively pretty "
    "cute handsome ugly funny clumsy noisy sick dizzy muddy dirty dusty soggy sticky messy scruffy shabby fluffy furry "
    "shiny rusty creaky spooky cosy cozy snug sunny snowy rainy windy chilly frosty hot strong weak soft pale bright "
    "sleeping smiling laughing crying sobbing grinning yawning shivering trembling snoring frowning blushing dripping "
    "tired magic magical enchanted haunted sunlit moonlit frozen broken golden wooden striped spotted"
)
ALIKE = (_words("little small wee"), _words("big large great"), _words("old elderly"), _words("cosy cozy snug"))
# These are nouns after `in the`.
NOUNLIKE = _words("dark cold wild deep red orange yellow green blue purple pink brown black white grey gray")
# These are verbs after a name.
VERBLIKE = _words(
    "warm cool wet dry clean tidy calm quiet busy free empty lost upset hurt slow excited frightened scared worried "
    "surprised puzzled confused delighted exhausted startled terrified bored soaked wounded injured determined"
)
_ADJECTIVE = re.compile(
    r"(?!bless|unless|handful)[a-z]{2,}(?:ful|less|ous)|(?:fool|self|sheep|child)ish|\w+-years?-old"
)

_MALE = _words(
    "man men boy lad gentleman father dad daddy papa grandpa grandfather brother son uncle nephew husband king prince"
)
_FEMALE = _words(
    "woman women girl lass lady mother mum mom mummy mommy mama granny grandma grandmother sister daughter aunt niece "
    "wife queen princess witch fairy mermaid hen cow"
)
_BEINGS = _words(
    "person child kid baby toddler friend pal buddy neighbour neighbor stranger visitor guest cousin twin parent owner "
    "teacher pupil student doctor nurse vet farmer baker butcher cook chef waiter driver pilot sailor pirate captain "
    "soldier guard officer detective knight wizard hunter gardener builder painter dancer singer rider thief clown "
    "boss customer clerk vendor giant troll ogre elf gnome goblin ghost monster dragon unicorn robot alien doll teddy "
    "pet animal creature cub pup puppy dog cat kitten fox wolf bear badger otter beaver rabbit bunny hare mouse rat "
    "mole squirrel hedgehog deer moose horse pony donkey goat sheep lamb pig piglet calf bull lion tiger elephant "
    "monkey zebra giraffe hippo camel panda koala bird owl crow robin sparrow duck duckling goose swan chick chicken "
    "parrot penguin eagle frog toad snake lizard turtle tortoise crocodile dinosaur fish whale shark dolphin seal "
    "crab octopus bee ant spider snail worm beetle butterfly caterpillar"
)
_TRADE = re.compile(r"[a-z]{3,}(?:man|keeper|maker|smith|ist|ian)")
_PLURALS = {"mouse": "mice", "goose": "geese", "child": "children", "person": "people", "ox": "oxen"}
_UNCHANGED = _words("sheep deer fish moose")
_GROUPS = _words("crowd class police family team crew band gang herd flock pack audience army group couple everyone")
# Each can take two objects, or an object and a verb: `gives her flowers`, `helps her climb`.
GIVING = (
    r"(?:giv|gave|show|tell|told|bring|brought|hand|offer|buy|bought|read|teach|ask|help|watch|see|saw|let|hear)\w*"
)


def is_adjective(word: str) -> bool:
    return word in ADJECTIVES or bool(_ADJECTIVE.fullmatch(word))


def is_being(word: str, pronoun: str = "") -> bool:
    """Whether it is a person or an animal, and one that `he` or `she` could mean."""
    if word in _MALE or word in _FEMALE:
        return pronoun != ("she" if word in _MALE else "he")
    return word in _BEINGS or bool(_TRADE.fullmatch(word))


def is_plain(word: str) -> bool:
    """Whether a word is too ordinary to be taken for a name or a piece of one, unless it is the whole name."""
    return any(word in words for words in (FUNCTION, SETTINGS, HONORIFICS, NOUNLIKE, VERBLIKE)) or is_adjective(word)


def may_be_plural(word: str) -> bool:
    odd = word in _PLURALS.values() or word in _UNCHANGED or word in _GROUPS or word.endswith("men")
    return odd or (word.endswith("s") and not word.endswith(("ss", "ous")) and word not in FUNCTION)


def plural(noun: str) -> str:
    *others, last = noun.split(" ")
    if last.casefold() in _PLURALS or last.casefold() in _UNCHANGED or may_be_plural(last):
        return " ".join([*others, _PLURALS.get(last.casefold(), last)])
    endings = {"(?<=[^aeiou])y$": "ies", "(?<!hu)man$": "men", "(?<=l)f$": "ves", "(?<=[sxz])$|(?<=[cs]h)$": "es"}
    return next((re.sub(old, new, noun) for old, new in endings.items() if re.search(old, noun)), f"{noun}s")


def indefinite(before: str) -> str:
    """`a` or `an`, for the words that follow it."""
    return "an" if re.match(r"(?i)\W*(?!uni[cfqtv]|us[eu]|e[uw]|one\b)(?:[aeio8]|u|hou?n[eo]|hour)", before) else "a"
