"""Common knowledge about households, after ALFWorld's training games. The generator and the expert share it."""

from typing import NamedTuple


def _table(text: str) -> dict[str, tuple[str, ...]]:
    rows = (line.split(":") for line in text.strip().splitlines())
    return {key.strip(): tuple(values.split()) for key, values in rows}


# The kinds of receptacle where each kind of object is usually found.
HOMES = _table("""
    alarmclock:    desk dresser sidetable shelf diningtable countertop
    apple:         countertop diningtable sidetable fridge sinkbasin microwave garbagecan
    book:          desk dresser sidetable bed sofa armchair coffeetable diningtable countertop drawer cabinet
    bowl:          countertop diningtable desk dresser shelf fridge sinkbasin microwave cabinet
    box:           diningtable coffeetable desk dresser sidetable sofa armchair shelf tvstand cabinet
    bread:         countertop diningtable fridge microwave garbagecan
    butterknife:   countertop diningtable sidetable sinkbasin drawer
    candle:        countertop toilet cart diningtable coffeetable sidetable shelf cabinet drawer
    cd:            desk dresser sidetable diningtable shelf garbagecan safe drawer cabinet
    cellphone:     desk dresser sidetable bed sofa armchair coffeetable diningtable countertop shelf safe drawer
    cloth:         countertop toilet cart bathtubbasin sinkbasin shelf cabinet drawer
    creditcard:    desk dresser sidetable sofa armchair coffeetable diningtable countertop tvstand shelf safe drawer
    cup:           countertop diningtable sidetable shelf fridge sinkbasin microwave cabinet
    desklamp:      desk dresser sidetable coffeetable shelf
    dishsponge:    countertop diningtable toilet cart bathtubbasin sinkbasin garbagecan shelf cabinet drawer
    egg:           countertop diningtable sidetable fridge sinkbasin microwave garbagecan
    fork:          countertop diningtable sidetable sinkbasin drawer
    glassbottle:   countertop diningtable shelf fridge sinkbasin garbagecan cabinet
    handtowel:     countertop handtowelholder garbagecan cabinet drawer
    kettle:        countertop diningtable stoveburner sinkbasin shelf cabinet
    keychain:      desk dresser sidetable sofa armchair ottoman coffeetable diningtable tvstand shelf safe drawer
    knife:         countertop diningtable sidetable sinkbasin drawer
    ladle:         countertop diningtable sinkbasin cabinet drawer
    laptop:        desk dresser sidetable bed sofa armchair ottoman coffeetable diningtable tvstand
    lettuce:       countertop diningtable sidetable fridge sinkbasin garbagecan
    mug:           countertop diningtable desk dresser sidetable shelf coffeemachine fridge sinkbasin microwave cabinet
    newspaper:     dresser sidetable sofa armchair ottoman coffeetable diningtable tvstand shelf garbagecan drawer
    pan:           countertop diningtable stoveburner fridge sinkbasin cabinet
    pen:           desk dresser sidetable coffeetable diningtable countertop shelf garbagecan drawer
    pencil:        desk dresser sidetable coffeetable diningtable countertop shelf garbagecan drawer
    peppershaker:  countertop diningtable sidetable shelf cabinet drawer
    pillow:        bed sofa armchair ottoman
    plate:         countertop diningtable coffeetable shelf fridge sinkbasin microwave cabinet
    pot:           countertop diningtable stoveburner shelf fridge sinkbasin cabinet
    potato:        countertop diningtable sidetable fridge sinkbasin microwave garbagecan
    remotecontrol: desk dresser sidetable sofa armchair ottoman coffeetable diningtable tvstand shelf drawer
    saltshaker:    countertop diningtable sidetable shelf cabinet drawer
    soapbar:       countertop toilet cart bathtubbasin sinkbasin garbagecan shelf cabinet drawer
    soapbottle:    countertop diningtable toilet cart garbagecan shelf cabinet drawer
    spatula:       countertop diningtable sidetable sinkbasin drawer
    spoon:         countertop diningtable sidetable sinkbasin drawer
    spraybottle:   countertop diningtable toilet cart sidetable garbagecan shelf cabinet
    statue:        desk dresser sidetable coffeetable diningtable countertop tvstand shelf safe
    tissuebox:     desk sidetable coffeetable diningtable countertop toilet cart tvstand shelf cabinet drawer
    toiletpaper:   countertop toilet cart toiletpaperhanger dresser sidetable garbagecan shelf cabinet drawer
    tomato:        countertop diningtable sidetable fridge sinkbasin microwave garbagecan
    vase:          desk dresser sidetable coffeetable diningtable countertop tvstand shelf safe cabinet
    watch:         desk dresser sidetable coffeetable diningtable tvstand shelf safe drawer
    wateringcan:   coffeetable sidetable shelf cabinet
    winebottle:    countertop diningtable shelf fridge garbagecan cabinet
""")

# The kinds that have each trait. All other objects than the lamp can be picked up.
TRAITS = _table("""
    openable:           cabinet drawer fridge microwave safe
    toggleable:         desklamp
    heatable:           apple bread cup egg mug plate potato tomato
    coolable:           apple bowl bread cup egg lettuce mug pan plate pot potato tomato winebottle
    sliceable:          apple bread egg lettuce potato tomato
    isreceptacleobject: bowl box cup mug pan plate pot
""") | {
    "cleanable": tuple(kind for kind, homes in HOMES.items() if "sinkbasin" in homes and kind != "glassbottle"),
}

LAMP = "desklamp"


class Room(NamedTuple):
    name: str
    task_types: tuple[str, ...]
    furniture: tuple[str, ...]
    repeated: tuple[str, ...]
    """The kinds that come in numbers; a kind listed twice is twice as common."""
    objects: tuple[str, ...]


def _room(name: str, text: str) -> Room:
    rows = _table(text)
    return Room(name, rows["tasks"], rows["furniture"], rows["repeated"], rows["objects"])


# Small sizes use only the first rooms, and the first furniture and objects of each.
ROOMS = (
    _room("kitchen", """
        tasks:     place two clean heat cool
        furniture: countertop diningtable fridge microwave sinkbasin cabinet drawer shelf garbagecan stoveburner \
                   coffeemachine toaster
        repeated:  cabinet cabinet cabinet cabinet cabinet drawer drawer drawer countertop shelf
        objects:   apple bowl bread cup egg fork mug plate potato spoon tomato knife lettuce pan pot butterknife \
                   dishsponge glassbottle kettle ladle peppershaker saltshaker soapbottle spatula winebottle
    """),
    _room("bedroom", """
        tasks:     place two look
        furniture: bed desk dresser sidetable armchair cabinet drawer shelf garbagecan safe
        repeated:  drawer drawer drawer drawer shelf shelf sidetable cabinet
        objects:   alarmclock book cd cellphone creditcard keychain pen statue watch bowl box laptop mug pencil \
                   pillow tissuebox vase
    """),
    _room("living room", """
        tasks:     place two look
        furniture: sofa armchair coffeetable sidetable diningtable dresser cabinet drawer shelf garbagecan ottoman
        repeated:  drawer drawer drawer shelf shelf sidetable cabinet
        objects:   book box cellphone creditcard keychain laptop newspaper pen pillow remotecontrol statue \
                   tissuebox vase watch wateringcan
    """),
    _room("bathroom", """
        tasks:     place two clean
        furniture: countertop toilet sinkbasin bathtubbasin cabinet drawer shelf garbagecan handtowelholder \
                   toiletpaperhanger cart
        repeated:  cabinet cabinet drawer drawer drawer shelf
        objects:   candle cloth dishsponge handtowel soapbar soapbottle spraybottle tissuebox toiletpaper
    """),
)  # fmt: skip
