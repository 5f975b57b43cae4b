"""Settings and subjects of films, lectures and home videos that the sound ontology lacks. Model-labelled."""

from avdemo.models.base import EncoderRole
from avdemo.ontology.prompt_embeddings import PromptEmbeddings

# After changing them, run tools/embed_visual_prompts.py.
TITLE_PROMPTS = (
    "a lecture", "a lecturer at a blackboard", "a whiteboard", "a classroom", "students in a lecture hall",
    "a presentation slide", "equations", "a diagram", "source code", "a web page", "a spreadsheet",
    "a science experiment", "a video call", "an interview", "a news anchor", "a weather forecast",
    "a talk show", "a panel discussion", "a meeting", "a press conference", "an audience", "a protest",
    "closing credits", "a cartoon", "a video game", "a science fiction scene", "a robot", "a spaceship",
    "a monster", "a battle", "a fight", "a car chase", "a man with a gun", "police officers", "a courtroom",
    "a prison", "a hospital", "a control room", "two people talking", "a group of people talking",
    "a phone call", "a kiss", "a hug", "a wedding", "a funeral", "a party", "a birthday party",
    "a family dinner", "a parade", "a concert", "a band playing", "a dance performance", "a fashion show",
    "a make-up tutorial", "a cooking show", "a workshop", "a product review", "a gym", "a basketball game",
    "a baseball game", "a wrestling match", "a golf course", "a swimming pool", "skiing", "surfing",
    "skateboarding", "people hiking", "a campsite", "a bar", "a shop", "a library", "a museum", "a church",
    "a castle", "a tower", "ruins", "a village", "a rooftop", "an alley", "a corridor", "a bathroom",
    "a dining room", "a hotel", "an airport", "a railway station", "a highway", "a car park",
    "a street at night", "an aerial view", "mountains", "a field", "a sunset",
)  # fmt: skip


class TitleEmbeddings(PromptEmbeddings):
    """Stored apart from the ontology's prompts, whose mean other tasks depend on."""

    model_type = "title-prompts"
    encoder_roles = (EncoderRole.image,)

    @classmethod
    def list_prompts(cls) -> list[str]:
        return list(TITLE_PROMPTS)
