"""The sprite world's words: the phrase that captions use for each thing, and what people may call it instead."""

# name: (emoji, synonyms)
SUBJECTS = {
    "rocket": ("🚀", "spaceship, space ship, spacecraft, rocketship, missile, shuttle"),
    "dog": ("🐶", "puppy, puppies, pup, doggy, doggie, hound"),
    "cat": ("🐱", "kitten, kitty, kitties"),
    "frog": ("🐸", "toad, froggy"),
    "apple": ("🍎", ""),
    "pizza": ("🍕", ""),
    "sunflower": ("🌻", "flower, sun flower, blossom"),
    "fish": ("🐠", "goldfish, angelfish, clownfish"),
    "car": ("🚗", "automobile, auto, vehicle, sedan"),
    "balloon": ("🎈", ""),
    "panda": ("🐼", ""),
    "butterfly": ("🦋", "butterflies, moth"),
    "watermelon": ("🍉", "melon, water melon"),
    "penguin": ("🐧", ""),
    "fox": ("🦊", "vixen"),
    "octopus": ("🐙", "octopi, squid, kraken"),
    "globe": ("🌍", "earth, planet, world"),
    "doughnut": ("🍩", "donut"),
    "bee": ("🐝", "honeybee, bumblebee"),
    "pumpkin": ("🎃", "jack o lantern"),
    "turtle": ("🐢", "tortoise"),
    "strawberry": ("🍓", "strawberries, berry"),
    "crab": ("🦀", ""),
    "chick": ("🐥", "chicken, bird, duckling"),
}

# name: (phrase, synonyms). The longest match wins, which is how "left to right" comes to mean right.
MOTIONS = {
    "left": (
        "moving left",
        "left, leftward, west, westward, right to left, right to the left, from the right, from right",
    ),
    "right": (
        "moving right",
        "right, rightward, east, eastward, left to right, left to the right, from the left, from left",
    ),
    "up": (
        "moving up",
        "up, upward, rise, rising, ascend, ascending, climb, climbing, soar, soaring, launch, launching, taking off, "
        "takes off, blasting off, blasts off, lifting off, lifts off, to the top, bottom to top, skyward",
    ),
    "down": (
        "moving down",
        "down, downward, fall, falling, descend, descending, sink, sinking, drop, dropping, dive, diving, landing, "
        "to the bottom, top to bottom",
    ),
    "bouncing": (
        "bouncing",
        "bounce, bouncy, jump, jumping, hop, hopping, leap, leaping, bob, bobbing, up and down, down and up, "
        "bouncing up, bounces up",
    ),
    "growing": (
        "growing",
        "grow, bigger, larger, expand, expanding, enlarge, enlarging, swell, swelling, inflate, inflating, zoom in, "
        "zooms in, zooming in, closer, approach, approaching, scaling up, towards the camera, toward the camera",
    ),
    "shrinking": (
        "shrinking",
        "shrink, smaller, deflate, deflating, zoom out, zooms out, zooming out, recede, receding, scaling down, "
        "growing smaller, grows smaller, into the distance, farther, further away, moving away, moves away, "
        "away from the camera",
    ),
}

SCENES = {
    "meadow": ("in a meadow", "meadow, field, grass, grassy, grassland, lawn, pasture, park, garden, countryside"),
    "night": (
        "at night",
        "night, nighttime, midnight, dark, darkness, star, starry, moon, moonlight, moonlit, space",
    ),
    "sunset": ("at sunset", "sunset, dusk, sundown, twilight, evening, sunrise, dawn, golden hour, setting sun"),
    "underwater": ("underwater", "water, ocean, sea, undersea, seabed, reef, aquarium, lake"),
    "snow": (
        "in the snow",
        "snow, snowy, snowing, snowfall, snowstorm, falling snow, snow falling, snow falls, blizzard, winter, wintry, "
        "ice, icy, arctic, tundra",
    ),
    "desert": ("in the desert", "desert, sand, sandy, dune, sahara"),
}


def subject_phrase(name: str) -> str:
    return f"{'an' if name[0] in 'aeiou' else 'a'} {name}"


def declare_domain(subjects: list[str]) -> dict[str, dict[str, str]]:
    """The `domain` entry of a checkpoint that has seen only these subjects."""
    return {
        "subject": {subject_phrase(name): ", ".join((name, *SUBJECTS.get(name, ()))) for name in subjects},
        "motion": dict(MOTIONS.values()),
        "scene": dict(SCENES.values()),
    }
