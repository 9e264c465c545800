"""What coordinator and sites exchange: updates, messages, masks, privacy and trust."""
