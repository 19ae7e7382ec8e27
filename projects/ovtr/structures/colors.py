"""The English words for colors."""

SHADES = {
    "black": "ebony",
    "grey": "gray, silver",
    "red": "maroon, burgundy, crimson",
    "brown": "beige, tan, khaki",
    "yellow": "gold, golden",
    "green": "teal, lime",
    "blue": "navy, turquoise, cyan",
    "purple": "violet",
    "pink": "magenta",
    "orange": "ginger",
    "white": "cream",
}
# Each color word, and the basic colors that it accepts.
COLOR_WORDS = (
    {color: (color,) for color in SHADES}
    | {shade: (color,) for color, shades in SHADES.items() for shade in shades.split(", ")}
    | dict(dark=("black", "blue", "brown"))
)
