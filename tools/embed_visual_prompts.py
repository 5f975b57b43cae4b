"""Write the shipped text embeddings. Run it after changing a prompt in classes.toml or title_prompts.py."""

from dataclasses import replace

from avdemo.ontology.prompt_embeddings import PromptEmbeddings
from avdemo.ontology.title_prompts import TitleEmbeddings
from avdemo.runtime import Runtime

MIN_AMBIENCE_LOGIT = -12.0  # refitted; the default stays, for files that lack the field

if __name__ == "__main__":
    runtime = Runtime()
    for model_class in PromptEmbeddings, TitleEmbeddings:
        model = model_class.from_encoders(runtime.encoders)
        if model_class is PromptEmbeddings:
            model.config = replace(model.config, min_ambience_logit=MIN_AMBIENCE_LOGIT)
        model.save(runtime.settings.weights_directory / model.get_file_name(), runtime.encoders)
