# Model-labelled cases for `scenebook eval --cases pack:vtuber`.
cases:
  - name: finds the emotion and the action
    scene: decision/intent_parser
    messages: [{role: user, content: （挥手）大家晚上好，见到你们真开心！}]
    expect:
      equals:
        emotion: happy
        actions[0].type: wave
      not_contains: （挥手）
  - name: stays neutral on a plain statement
    scene: decision/intent_parser
    messages: [{role: user, content: 现在是晚上八点。}]
    expect:
      equals: {emotion: neutral, response_text: 现在是晚上八点。}

  - name: answers a viewer briefly
    scene: decision/local_llm
    variables: {text: 今天是我的生日！}
    expect:
      regex: ['\A[^\n（(*#]{2,60}\s*\Z', 快乐|祝|恭喜]

  - name: picks the fitting hotkey
    scene: output/vts_hotkey
    variables: {text: 呜呜，又输了，好难过。, hotkey_list_str: "Smile, Cry, Angry"}
    expect: {equals: Cry}
  - name: picks none when none fits
    scene: output/vts_hotkey
    variables: {text: 现在是晚上八点。, hotkey_list_str: "Smile, Cry, Angry"}
    expect: {equals: NONE}

  # These two need a model that reads images.
  - name: reads the dialogue box
    scene: input/mainosaba_ocr
    messages:
      - role: user
        content:
          - type: image_url
            image_url:
              url: "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAUAAAAC0AQAAAADNn8i8AAABt0lEQVR42u\
                2YMUvDQBTHfzGhyVCwDkIGqY6O+gEUobiLu9jZyU03s+nq4lxxFz+BRBx0dHBwEToWHIzgEEPbc2iatj\
                a9nhIE8f2H45L87r1773KX3IFIJCpOs3FWndGC+66ZQUup0Ah0lYqMXHvgGYEVcIzApaHnWnADrH7d1o\
                EhYIXTLVqpVaDfWZVeqcntdBZn0oAMhtDQopPmsjiLxqCXFb/u+n+CcVb8uus2QFSkxS5As0iLqj+3h2\
                6l6o6SR0opo/SEgxmvB5tpQFPBKM3lVDAeDLUeTOABk6g5UpiBQ98Zq4hlT0ABBRRQQAFFIpF2U44y5A\
                jMOFl7BPy74Mrwvs7v1UvjoKsGs6GkOy/5WP1BHxM96AYRVWL35qpUhUUi+ziI8kCrtkzNPpu/qrAJ27\
                cLnNb8XNeNd+CwHYZ0A17BppHrOrZjdu2O3wIVUL9ISv5tPCXhPkBSnhS1lbW/6+GzYT6osiO8+wDAe1\
                uakEdnNJGPTADbHucdu+VDHRo75aS55uX3sQycOBsAzFHpePXem/IV7D7x3Nl72YLnwLlcf+TgujUWty\
                ykAv5B8Bu/CqIi9An+xYM30+aAzwAAAABJRU5ErkJggg=="
    expect: {equals: The door is locked.}
  - name: says when there is no dialogue
    scene: input/mainosaba_ocr
    messages:
      - role: user
        content:
          - type: image_url
            image_url:
              url: "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAUAAAAC0AQAAAADNn8i8AAAAzklEQVR42u\
                2Vyw2DMBAFxwQJbkkJKSUlpQNacwkpgRI4oihiczGfHGL2YCFFeXOwDIzfYlsGEEKU4zwu3Sor3htfYD\
                CLLrExG1ylW2hd4gVql3jdPM+KNwhz/5QTIxDifmJIqcD8spau7Pu4XGKVJuTYQmdindayXKJbbJfm8N\
                L/KY5Lc3jpF8BQMnEC6Esm2ny2N7cS06fZmZlreeJ64vNinya0Kw5pLXfFcd3qvPiEB55Z0xk+cfOfCS\
                U+exIlSpQoUaIQQgghhBBC/AZvxE8/+X+cd7gAAAAASUVORK5CYII="
    expect: {equals: 无对话文本}
