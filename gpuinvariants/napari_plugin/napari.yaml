name: gpuinvariants
display_name: gpuinvariants
categories: [Measurement, Segmentation, IO]
contributions:
  commands:
    - id: gpuinvariants.create_widget
      title: Detect, outline, measure and classify particles
      python_name: gpuinvariants.napari_plugin.widget:ParticleWidget
    - id: gpuinvariants.get_reader
      title: Open a result directory
      python_name: gpuinvariants.napari_plugin.reader:get_reader
  readers:
    - command: gpuinvariants.get_reader
      filename_patterns: ["*run.json"]
      accepts_directories: true
  widgets:
    - command: gpuinvariants.create_widget
      display_name: Particles
